"""An error that is the server's never becomes an outcome, and one that is the user's does."""

import threading
import time
import uuid
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import dbos_pg as dbos
from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from dbos_pg.devserver.programs import spawn
from tests.support import wait_until

INSERT = "insert into entries values (%s)"
FAIL = "do $$ begin raise exception 'failed' using errcode = '{}'; end $$"
BLOCKED = "select from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"
END_OTHER_SESSIONS = """
    select pg_terminate_backend(pid, 10000) from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid()
"""


@pytest.fixture(autouse=True)
def entries(db):
    db.execute("create table entries (entry text)")
    return lambda: sorted(entry for (entry,) in db.execute("table entries"))


def set_for_new_sessions(db, setting):
    db.execute(f"alter database {db.info.dbname} set {setting}")


def test_no_workflow_fails_for_a_read_only_spell_nor_after_it(app, db, entries):
    spell_began, called = threading.Event(), threading.Semaphore(0)

    @dbos.transaction
    def book(connection, entry):
        try:
            connection.execute(INSERT, [entry])
        except psycopg.Error as error:
            raise RuntimeError("booking failed") from error

    @dbos.transaction
    async def book_async(connection, entry):
        await connection.execute(INSERT, [entry])

    def reach_the_spell():
        called.release()
        assert spell_began.wait(60)

    @app.workflow
    def pay(entry):
        reach_the_spell()
        if entry == "in a step":
            dbos.run_step("plain", book, entry)
        elif entry == "managing":
            dbos.run_step("plain", app.cancel_workflow, "idle")
        else:
            book(entry)

    @app.workflow
    async def pay_async(entry):
        reach_the_spell()
        await book_async(entry)

    app.launch()
    app.enqueue("pay", workflow_id="idle", queue="unserved")
    handles = [pay.start(each) for each in ("sync", "in a step", "managing")]
    handles.append(pay_async.start("async"))
    for _ in handles:
        assert called.acquire(timeout=30)
    set_for_new_sessions(db, "default_transaction_read_only = on")
    db.execute(END_OTHER_SESSIONS)
    spell_began.set()
    time.sleep(2)  # The outage itself.
    set_for_new_sessions(db, "default_transaction_read_only = off")

    for handle in [*handles, pay.start("later"), pay_async.start("later async")]:
        handle.result(30)
    assert entries() == ["async", "in a step", "later", "later async", "sync"]
    assert db.execute("select max(attempts) from dbos.workflows").fetchone() == (1,)


def test_a_client_writes_as_soon_as_a_read_only_spell_is_over(database_url, db):
    set_for_new_sessions(db, "default_transaction_read_only = on")
    with dbos.Client(database_url, "shop") as client:
        readers = [threading.Thread(target=client.list_workflows) for _ in range(4)]
        with db.transaction():
            db.execute("lock dbos.workflow_status")
            for reader in readers:
                reader.start()

            wait_until(lambda: db.execute(BLOCKED).rowcount == len(readers))
        for reader in readers:
            reader.join()
        set_for_new_sessions(db, "default_transaction_read_only = off")
        client.enqueue("pay")


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("set transaction read only; insert into entries values ('a')", "ReadOnlySqlTransaction"),
        ("set transaction read only", "ReadOnlySqlTransaction"),
        ("set local statement_timeout = 10; select pg_sleep(60)", "QueryCanceled"),
        (FAIL.format("53400"), "ConfigurationLimitExceeded"),
        (FAIL.format("54000"), "ProgramLimitExceeded"),
    ],
)
def test_a_limit_that_the_step_set_or_passed_is_its_outcome(app, statement, error):
    act = dbos.transaction(name="act")(lambda connection: connection.execute(statement).rowcount)
    workflow = app.workflow(name="pay")(lambda: act())
    with app, pytest.raises(getattr(psycopg.errors, error)):
        workflow.start().result(30)


def test_a_server_that_runs_out_of_something_fails_no_step(app, entries):
    codes = ["53100", "53200", "58030"]

    @dbos.transaction
    def book(connection):
        connection.execute(INSERT, ["a"])
        try:
            if codes:
                connection.execute(FAIL.format(codes.pop()))
        except psycopg.Error as error:
            raise RuntimeError("booking failed") from error

    workflow = app.workflow(name="pay")(lambda: book())
    with app:
        workflow.start().result(30)
    assert (codes, entries()) == ([], ["a"])


@pytest.mark.parametrize("limit", ["statement_timeout", "lock_timeout"])
def test_a_steps_time_limit_does_not_apply_to_its_checkpoint(app, db, connect, entries, limit):
    holder = connect(autocommit=False)
    lock = "select from dbos.workflow_status where workflow_uuid = %s for no key update"
    has_waited = """
        select from pg_stat_activity where query like '%%commit_step%%' and wait_event_type = 'Lock'
        and datname = current_database() and now() > query_start + interval '1 second'
    """

    @dbos.transaction
    def book(connection):
        connection.execute(INSERT, ["a"])
        holder.execute(lock, [dbos.workflow_id()])
        connection.execute(f"set local {limit} = 800")

    workflow = app.workflow(name="pay")(lambda: book())
    with app:
        handle = workflow.start()
        wait_until(lambda: db.execute(has_waited).rowcount)
        holder.rollback()
        handle.result(30)
    assert entries() == ["a"]


def test_a_call_that_is_always_cancelled_says_so_and_parks_its_workflow(app, db):
    db.execute("""
        create function time_out() returns trigger language plpgsql as $$
        begin raise query_canceled using message = 'too slow'; end $$;
        create trigger time_out before update on dbos.workflow_status
        for each row when (new.status = 'CANCELLED') execute function time_out()
    """)
    workflow = app.workflow(name="pay", max_recovery_attempts=0)(
        lambda: app.cancel_workflow("idle")
    )
    with app:
        app.enqueue("pay", workflow_id="idle", queue="unserved")
        with pytest.raises(dbos.DatabaseUnavailable, match="had no effect: too slow"):
            app.cancel_workflow("idle")
        with pytest.raises(dbos.WorkflowParked):
            workflow.start().result(30)


def test_a_full_queue_of_notifications_fails_no_workflow(make_app, db, connect, caplog):
    if db.info.server_version < 170000:
        pytest.skip("the queue holds 8 GB before Postgres 17")
    with DevServer(fsync=False, settings={"max_notify_queue_pages": 64}) as server:
        other, laggard = connect(server.url()), connect(server.url())
        install(other)
        app, tries = make_app(database_url=server.url()), []

        @dbos.transaction
        def announce(connection):
            tries.append(connection.execute("notify news"))

        @app.workflow
        def publish(in_a_transaction):
            tries.append(None)
            assert is_full.wait(60)
            announce() if in_a_transaction else dbos.set_event("stage", "paid")

        is_full = threading.Event()
        with app:
            handles = [publish.start(each) for each in (True, False)]
            laggard.execute("listen news")
            laggard.execute("begin")
            with suppress(psycopg.errors.ProgramLimitExceeded):
                while True:
                    other.execute("select pg_notify('news', repeat('x', 7900))")
            is_full.set()
            wait_until(lambda: any(tries) and "writer connection failed" in caplog.text)
            laggard.close()
            for handle in handles:
                handle.result(30)


def test_a_users_own_constraint_is_not_taken_for_a_missing_workflow(database_url, db):
    with dbos.Client(database_url, "shop") as client:
        client.enqueue("pay", workflow_id="kept")
        db.execute("""
            create table orders (workflow_id text references dbos.workflow_status);
            insert into orders values ('kept')
        """)
        with pytest.raises(dbos.InvalidArgument, match="orders"):
            client.delete_workflow("kept")


def test_a_call_that_always_passes_the_limit_on_temporary_files_parks_its_workflow(app, db):
    db.execute(f"""
        create function spill() returns trigger language plpgsql as $f$
        begin execute $q${FAIL.format("53400")}$q$; end $f$;
        create trigger spill before update on dbos.workflow_status
        for each row when (new.status = 'CANCELLED') execute function spill()
    """)
    workflow = app.workflow(name="pay", max_recovery_attempts=0)(
        lambda: app.cancel_workflow("idle")
    )
    with app:
        app.enqueue("pay", workflow_id="idle", queue="unserved")
        with pytest.raises(dbos.WorkflowParked):
            workflow.start().result(30)


def test_a_server_that_has_run_out_of_transaction_ids_is_unavailable(
    tmp_path, connect, monkeypatch
):
    with DevServer(tmp_path, fsync=False) as server:
        install(db := connect(server.url()))
        [(next_id,)] = db.execute("select pg_current_xact_id()::text::int")
    oldest = f"--oldest-transaction-id={next_id + 2**31 + 1000}"
    reset = spawn(server.binaries / "pg_resetwal", tmp_path / "data", [oldest], server.log_file)
    assert reset.wait() == 0

    # The delay keeps autovacuum from ending the outage, and would hold up an orderly stop.
    monkeypatch.setenv("PGOPTIONS", "-c post_auth_delay=0")
    with DevServer(tmp_path, fsync=False, settings={"post_auth_delay": 600}) as server:
        try:
            with dbos.Client(server.url(), "shop") as client:
                with pytest.raises(dbos.DatabaseUnavailable, match="wraparound"):
                    client.enqueue("pay")
                connect(server.url()).execute("vacuum pg_am")
                client.enqueue("pay")
        finally:
            server.stop(immediate=True)


def test_a_deferred_trigger_runs_under_the_role_that_the_step_took(app, database_url, db, entries):
    db.execute("""
        create function sign() returns trigger language plpgsql as $$
        begin insert into entries values (current_user); return null; end $$;
        create table orders ();
        create constraint trigger sign after insert on orders initially deferred
        for each row execute function sign();
        grant all on orders, entries to public
    """)
    role = f"tenant_{uuid.uuid4().hex}"
    db.execute(f"create role {role} role {conninfo_to_dict(database_url)['user']}")

    @dbos.transaction
    def book(connection):
        connection.execute(f"set local role {role}; insert into orders default values")

    workflow = app.workflow(name="pay")(lambda: book())
    with app:
        workflow.start().result(30)
    assert entries() == [role]


def test_a_checkpoint_that_the_server_has_no_memory_for_holds_up_no_other(app, db, caplog):
    db.execute("""
        create function run_out() returns trigger language plpgsql as $$
        begin raise out_of_memory; end $$;
        create trigger run_out before insert on dbos.operation_outputs
        for each row when (new.function_name = 'large') execute function run_out()
    """)
    workflow = app.workflow(name="pay")(lambda name: dbos.run_step(name, lambda: 1))
    with app:
        large = workflow.start("large")
        wait_until(lambda: "out_of_memory" in caplog.text)
        assert workflow.start("small").result(30) == 1
        db.execute("""
            create or replace function run_out() returns trigger language plpgsql as $$
            begin return new; end $$
        """)
        assert large.result(30) == 1
