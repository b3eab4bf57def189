"""Connections that are cut off, scarce, named by their user, proxied or reused."""

import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import dbos_pg as dbos
from dbos_pg.db.connection import connection_settings
from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from tests.recovery.orders import Orders
from tests.support import wait_until
from tests.support.processes import DBOS_PG
from tests.support.proxy import Proxy
from tests.support.workers import WORKER

BANK = (*DBOS_PG, "worker", "tests.faults.locking_app:app")
ATTACHED = "select from dbos.worker_leases where holds_lock"
LISTENING = """
    select from pg_locks join pg_database on pg_database.oid = database
    where locktype = 'advisory' and classid = 1684172659 and datname = current_database()
    and mode = 'ShareLock'
"""
SESSION_STATE = """
    select current_user, current_setting('search_path'), current_setting('work_mem'),
        nullif(current_setting('shop.tenant', true), ''), to_regclass('pg_temp.basket'),
        (select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'),
        (select count(*) from pg_prepared_statements), (select count(*) from pg_cursors),
        (select count(*) from pg_listening_channels()), pg_backend_pid()
"""


def test_the_first_worker_back_from_an_outage_leaves_its_peer_alone(
    database_url, db, ledger, launch_worker
):
    orders, lease = Orders(database_url, ledger), 4
    with Proxy(database_url) as to_a, Proxy(database_url) as to_b:
        ledger.hold("a", "charge")
        ids = orders.enqueue()
        workers = [launch_worker("a", database_url=to_a.url, lease=lease)]
        ledger.wait_for("a", "charge", count=2)
        workers.append(launch_worker("b", database_url=to_b.url, lease=lease))
        with to_a.unreachable():
            with to_b.unreachable():
                time.sleep(lease + 0.5)  # The outage itself.
                [(now,)] = db.execute("select now()")
            seen = "select from dbos.workers where last_seen_at > %s"
            wait_until(lambda: orders.query(seen, now))
        ledger.release()

        orders.assert_ran(ids, reserve="a", charge="a", ship="a")
        for worker in workers:
            worker.shutdown()


def test_a_worker_claims_nothing_until_it_has_the_connections_to_record_it(
    database_url, db, ledger, launch_worker, caplog
):
    role, orders = f"scarce_{uuid.uuid4().hex}", Orders(database_url, ledger)
    db.execute(f"create role {role} login connection limit 4")
    db.execute("select dbos.grant_access(%s, 'worker')", [role])
    launch_worker("a", database_url=make_conninfo(database_url, user=role))
    ids = orders.enqueue()
    wait_until(lambda: "too many connections" in caplog.text)
    orders.wait_for_heartbeats(1, workers=1)
    assert orders.distinct("status") == {"ENQUEUED"}

    db.execute(f"alter role {role} connection limit -1")
    orders.assert_ran(ids, reserve="a", charge="a", ship="a")


@pytest.mark.parametrize("lock", ["update account set balance = balance + 1", "lock account"])
def test_a_frozen_workers_transaction_is_ended_whatever_its_url_names_it(
    database_url, db, ledger, spawn_worker, lock
):
    db.execute("create table account as select 0 as balance")
    url = make_conninfo(database_url, application_name="the bank's " + "very " * 20 + "long name")
    ledger.hold("a", "locked")
    frozen = spawn_worker("a", BANK, database_url=url, lease=2)
    with dbos.Client(database_url, "shop") as client:
        handle = client.enqueue("lock", lock)
        ledger.wait_for("a", "locked")
        frozen.send_signal(signal.SIGSTOP)
        spawn_worker("b", BANK, database_url=url)
        assert handle.result(30).startswith("the bank's very")


def test_explain_names_the_lock_that_a_step_waits_for(app, db, connect):
    db.execute("create table account as select 0 as balance")
    holder = connect(autocommit=False, application_name="report")
    act = dbos.transaction(name="act")(lambda connection, sql: connection.execute(sql).rowcount)
    workflow = app.workflow(name="pay")(lambda statement: act(statement))
    why = "select detail from dbos.explain_workflow(%s) where reason = 'blocked'"
    app.launch()
    for statement, name in [
        ("update account set balance = 1", "a row lock in public.account"),
        ("lock account", "AccessExclusiveLock on public.account"),
        ("select pg_advisory_xact_lock(1)", "an advisory lock"),
    ]:
        holder.execute(statement)
        handle = workflow.start(statement)
        [detail] = wait_until(lambda: db.execute(why, [handle.workflow_id]).fetchone())  # noqa: B023
        assert detail.endswith(f"{name}, behind session {holder.info.backend_pid} ('report').")
        holder.rollback()
        handle.result(30)


@pytest.mark.parametrize("ending", ["select 1", "select 1 / 0"])
def test_nothing_that_a_step_leaves_in_its_session_reaches_the_next(make_app, database_url, ending):
    app = make_app(database_url=make_conninfo(database_url, options="-cwork_mem=5MB"), pool_size=1)
    litter = f"""
        set search_path = tenant; set work_mem = '9MB'; set shop.tenant = 'acme';
        create temp table basket (); select pg_advisory_lock(1); prepare mine as select;
        declare kept cursor with hold for select; listen news; {ending}
    """

    @dbos.transaction
    def act(connection, statement):
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None

    @dbos.transaction
    async def act_async(connection, statement):
        cursor = await connection.execute(statement)
        return await cursor.fetchone() if cursor.description else None

    @app.workflow
    def run(statement):
        return act(statement)

    @app.workflow
    async def run_async(statement):
        return await act_async(statement)

    app.launch()
    for workflow in (run, run_async):
        before = workflow.start(SESSION_STATE).result(30)
        with suppress(psycopg.errors.DivisionByZero):
            workflow.start(litter).result(30)
        assert workflow.start(SESSION_STATE).result(30) == before


def test_a_step_can_lock_a_table_before_it_takes_its_snapshot(app):
    @dbos.transaction(isolation_level="serializable")
    def act(connection):
        # Postgres refuses this once there is a snapshot.
        connection.execute("set transaction deferrable")

    workflow = app.workflow(name="pay")(lambda: act())
    with app:
        workflow.start().result(30)


@pytest.mark.parametrize("way", ["argument", "variable", "flag"])
@pytest.mark.parametrize("setting", ["pool_mode", "direct_url"])
def test_a_proxy_that_makes_up_process_ids_need_cost_no_wakeups_nor_fast_takeover(
    database_url, db, spawn_worker, launch_worker, monkeypatch, way, setting
):
    value = {"pool_mode": "session", "direct_url": database_url}[setting]
    with Proxy(database_url, makes_up_pids=True) as proxy:
        if way == "flag":
            flag = "--" + setting.replace("_", "-")
            stop = spawn_worker("a", (*WORKER, flag, value), database_url=proxy.url).kill
        elif way == "variable":
            monkeypatch.setenv(f"DBOS_{setting.upper()}", value)
            stop = launch_worker("a", database_url=proxy.url).shutdown
        else:
            stop = launch_worker("a", database_url=proxy.url, **{setting: value}).shutdown
        wait_until(lambda: db.execute(ATTACHED).rowcount and db.execute(LISTENING).rowcount)
        stop()


def test_a_direct_url_of_another_database_is_ignored(
    database_url, empty_database_url, ledger, launch_worker, caplog
):
    launch_worker("a", direct_url=empty_database_url)
    orders = Orders(database_url, ledger)
    orders.assert_ran(orders.enqueue(), reserve="a", charge="a", ship="a")
    assert "direct_url is ignored" in caplog.text


def test_a_stall_is_noticed_under_another_role(database_url, db):
    login, role = (f"{each}_{uuid.uuid4().hex}" for each in ("login", "role"))
    db.execute(f"create role {role}; create role {login} login noinherit in role {role}")
    db.execute(f"alter role {login} set role = {role}")
    db.execute("select dbos.grant_access(%s, 'reader')", [role])
    with (
        ThreadPoolExecutor() as threads,
        Proxy(make_conninfo(database_url, user=login)) as proxy,
        dbos.Client(proxy.url, pool_size=1) as client,
    ):
        client.list_workflows()
        sessions = "select pid from pg_stat_activity where usename = %s and query ~ 'list_work'"
        [session] = db.execute(sessions, [login])
        stalled = proxy.stall_request(b"stalls here")
        assert threads.submit(client.list_workflows, name="stalls here").result(30) == []
        assert stalled.is_set()
        wait_until(lambda: session not in db.execute(sessions, [login]).fetchall())


def test_an_enqueue_can_be_part_of_a_two_phase_commit(connect):
    with DevServer(fsync=False, settings={"max_prepared_transactions": 1}) as server:
        db, listener = connect(server.url()), connect(server.url())
        install(db)
        listener.execute("listen dbos_pg_work; select dbos.want_wakeups('dbos_pg_work')")
        enqueue = "select dbos.enqueue('pay', application => 'shop')"
        schedule = "select dbos.create_schedule('yearly', 'pay', '@yearly', application => 'shop')"
        db.execute(f"begin; {enqueue}; {schedule}; prepare transaction 'one'")
        db.execute("commit prepared 'one'")

        with dbos.Client(server.url(), "shop") as client:
            client.enqueue("pay")
        assert list(listener.notifies(timeout=30, stop_after=1))
        db.execute(f"set dbos.notify = on; {enqueue}")
        assert list(listener.notifies(timeout=30, stop_after=1))


def test_pgconnect_timeout_comes_between_the_url_and_the_default(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "45")
    for url, seconds in [("host=a", "45"), ("host=a,b", "45"), ("connect_timeout=7", "7")]:
        assert connection_settings(url)["connect_timeout"] == seconds
