"""One fault at a time, at the moment when it does most harm."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.proxy import COMMIT, Proxy

CREDIT = "update account set balance = balance + 1 returning balance"
BLOCKED_WRITERS = """
    select count(*) from pg_stat_activity
    where datname = current_database() and wait_event = 'ClientWrite'
"""
LARGE_HISTORY = """
    insert into dbos.operation_outputs (
        workflow_uuid, function_id, function_name, kind, output, serialization
    )
    values (%s, 0, 'act', 'step', '"' || repeat('x', 3500000) || '"', 'portable_json')
"""


@pytest.fixture
def proxy(database_url):
    with Proxy(database_url) as proxy:
        yield proxy


@pytest.fixture
def proxied_app(proxy, make_app, db):
    db.execute("create table account as select 0 as balance")
    app = make_app(database_url=proxy.url, lease=5)
    yield app
    app.shutdown(timeout=1)


def declare_payments(app):
    @dbos.transaction
    def credit(connection):
        return connection.execute(CREDIT).fetchone()[0]

    @dbos.transaction
    async def credit_async(connection):
        return (await (await connection.execute(CREDIT)).fetchone())[0]

    @app.workflow
    def pay():
        return credit()

    @app.workflow
    async def pay_async():
        return await credit_async()

    return pay, pay_async


def test_stalled_transactions_free_their_locks_and_commit_once(proxy, proxied_app, db):
    payments = declare_payments(proxied_app)
    proxied_app.launch()
    stalls = [proxy.stall_reply(b"update account") for _ in payments]
    handles = [each.start() for each in payments]

    assert sorted(each.result(timeout=40) for each in handles) == [1, 2]
    assert all(each.is_set() for each in stalls)
    assert db.execute("table account").fetchall() == [(2,)]


def test_a_transaction_whose_commit_went_unanswered_is_not_repeated(proxy, proxied_app, db):
    payments = declare_payments(proxied_app)
    proxied_app.launch()
    for balance, pay in enumerate(payments, 1):
        dropped = proxy.drop_reply(COMMIT)
        assert pay.start().result(timeout=30) == balance
        assert dropped.is_set()
    assert db.execute("table account").fetchall() == [(2,)]


def test_a_stalled_call_is_made_again_while_a_slow_one_is_left_to_finish(proxy, proxied_app, db):
    attempts = []

    @dbos.transaction
    def wait_for_lock(connection):
        attempts.append(connection.info.backend_pid)
        connection.execute("select pg_advisory_xact_lock(1)")

    @proxied_app.workflow
    def slow():
        wait_for_lock()

    db.execute("select pg_advisory_lock(1)")
    proxied_app.launch()
    handle = slow.start()
    wait_until(lambda: attempts)
    stalled = proxy.stall_request(b"list_workflows")
    listed = ThreadPoolExecutor().submit(proxied_app.list_workflows)

    assert len(listed.result(timeout=30)) == 1
    assert stalled.is_set()
    db.execute("select pg_advisory_unlock(1)")
    handle.result(timeout=30)
    assert len(attempts) == 1


def test_a_step_does_not_fork_twice_because_a_reply_was_lost(proxy, proxied_app, db):
    @proxied_app.workflow
    def original():
        pass

    @proxied_app.workflow
    def forker():
        return dbos.run_step(
            "fork", lambda: proxied_app.fork_workflow("the-original", version="the-fork")
        )

    proxied_app.launch()
    original.options(workflow_id="the-original")()
    # Only the call itself has this word. A heartbeat or a poll may still name the original.
    proxy.drop_reply(b"the-fork")

    with pytest.raises(dbos.DatabaseUnavailable, match="may have taken effect"):
        forker()
    assert db.execute("select count(forked_from) from dbos.workflows").fetchone() == (1,)


def test_a_batch_that_is_always_cancelled_is_written_in_parts(app, db):
    db.execute("""
        create sequence cancellations;
        create function cancel_batches() returns trigger language plpgsql as $$
        begin
            if (select count(*) from added) > 1 then
                perform nextval('public.cancellations');
                raise query_canceled;
            end if;
            return null;
        end $$;
        create trigger cancel_batches after insert on dbos.operation_outputs
        referencing new table as added execute function cancel_batches();
    """)
    together = threading.Barrier(16)

    @app.workflow
    def meet():
        return dbos.run_step("meet", together.wait, 30)

    app.launch()
    handles = [meet.start() for _ in range(together.parties)]

    assert len({each.result(timeout=30) for each in handles}) == together.parties
    assert db.execute("select is_called from cancellations").fetchone() == (True,)


def test_a_launch_that_loses_its_connection_says_so_and_can_be_repeated(proxy, proxied_app):
    proxy.drop_reply(b"register_worker")
    with pytest.raises(dbos.DatabaseUnavailable):
        proxied_app.launch()
    proxied_app.launch()


def test_a_launch_that_stalls_before_its_commit_holds_up_no_other(proxy, proxied_app, make_app):
    stalled = proxy.stall_request(b"COMMIT\0")
    with ThreadPoolExecutor() as threads:
        first = threads.submit(proxied_app.launch)
        assert stalled.wait(30)
        make_app(lease=5).launch()
        proxy.close_stalled()
        assert isinstance(first.exception(), dbos.DatabaseUnavailable)


def hold_a_large_claim(db, connect):
    """Enqueues a workflow whose claim, once it has the row, waits to be released."""
    db.execute("""
        create function hold() returns trigger language plpgsql as $$
        begin perform pg_advisory_xact_lock_shared(1); return new; end $$;
        create trigger hold before update on dbos.workflow_status
        for each row execute function hold();
        select pg_advisory_lock(1);
    """)
    with connect(autocommit=False) as producer:
        [(workflow_id,)] = producer.execute("select dbos.enqueue('order', '[]')")
        producer.execute(LARGE_HISTORY, [workflow_id])
    waiting = "select from pg_stat_activity where pg_backend_pid() = any(pg_blocking_pids(pid))"
    wait_until(lambda: db.execute(waiting).rowcount)


def release_the_claim(db):
    db.execute("select pg_advisory_unlock(1)")
    wait_until(lambda: db.execute(BLOCKED_WRITERS).fetchone()[0])


def test_a_worker_frozen_while_receiving_a_claim_is_replaced(
    db, connect, ledger, spawn_worker, launch_worker
):
    frozen = spawn_worker("a", lease=2)
    frozen.wait_for_log("serving")
    hold_a_large_claim(db, connect)
    frozen.send_signal(signal.SIGSTOP)
    release_the_claim(db)

    launch_worker("b")
    ledger.wait_for("b", "ship")


def test_a_claim_stalled_in_mid_reply_does_not_keep_its_rows_locked(
    proxy, db, connect, ledger, launch_worker
):
    worker = launch_worker("a", database_url=proxy.url, lease=5)
    hold_a_large_claim(db, connect)
    while proxy.stall_one(lambda pipes: pipes[0]):
        pass
    release_the_claim(db)

    ledger.wait_for("a", "ship")
    proxy.close_stalled()
    worker.shutdown()


def test_a_step_that_stalls_after_shutdown_does_not_keep_its_thread(proxy, proxied_app):
    has_begun, has_shut_down = threading.Event(), threading.Event()
    before = set(threading.enumerate())

    @dbos.transaction
    def linger(connection):
        has_begun.set()
        assert has_shut_down.wait(60)
        connection.execute("select 'too late'")

    @proxied_app.workflow
    def lingering():
        linger()

    proxied_app.launch()
    lingering.start()
    assert has_begun.wait(30)
    proxied_app.shutdown(0)
    stalled = proxy.stall_request(b"too late")
    has_shut_down.set()
    assert stalled.wait(30)
    wait_until(
        lambda: not [each for each in set(threading.enumerate()) - before if "dbos_pg" in each.name]
    )
