"""Engines in `dbos` and `other`, with the same names for everything in them."""

from datetime import timedelta
from queue import Queue

import pytest

import dbos_pg as dbos
from dbos_pg.db.installer import install, script
from dbos_pg.db.listener import REPLIES
from dbos_pg.db.schema_name import marked
from dbos_pg.testing import Clock

SCHEMAS = ("dbos", "other")


@pytest.fixture
def both(db):
    install(db, schema="other")


def test_they_share_no_row_and_no_clock(both, make_app, db):
    def launch(schema):
        app = make_app(schema=schema)

        @app.workflow(name="job")
        def job():
            dbos.sleep(timedelta(days=1))
            return schema, dbos.recv(timeout=60)

        app.launch()
        handle = job.options(workflow_id="w").start()
        app.send("w", f"for {schema}")
        return app, handle

    (usual, late), (_, early) = map(launch, SCHEMAS)
    Clock(db, "other").advance(timedelta(days=2), timeout=60)
    assert list(early.result()) == ["other", "for other"]
    assert [each.status for each in usual.list_workflows()] == ["PENDING"]
    Clock(db).advance(timedelta(days=2), timeout=60)
    assert list(late.result()) == ["dbos", "for dbos"]


def test_they_share_no_lock(both, db, connect):
    held = []
    for schema in SCHEMAS:
        session = connect(autocommit=False, options="-c lock_timeout=10s")
        session.execute(f"""
            select {schema}.register_worker('me', 'shop', '[{{"name": "job"}}]');
            select {schema}.register_queue('jobs', concurrency => 1, application => 'shop');
            select {schema}.create_schedule('nightly', 'job', '0 0 * * *', application => 'shop');
            select {schema}.enqueue('job', queue_name => 'jobs', application => 'shop');
            select {schema}.claim_workflows('me', 'c1');
            select {schema}.want_wakeups('{marked("dbos_pg_work", schema)}');
        """)
        locks = "select classid, objid from pg_locks where locktype = 'advisory' and pid = %s"
        held.append(set(db.execute(locks, [session.info.backend_pid])))
    assert len(held[0]) == len(held[1]) >= 4
    assert not held[0] & held[1]


def test_they_share_no_wake_up(both, db, connect):
    listener = connect()
    channels = [marked("dbos_pg_work", schema) for schema in SCHEMAS]
    for schema, channel in zip(SCHEMAS, channels, strict=True):
        listener.execute(f"listen {channel}; select {schema}.want_wakeups('{channel}')")
    for schema in SCHEMAS:
        db.execute(f"select {schema}.enqueue('job', application => 'shop')")
    assert [each.channel for each in listener.notifies(timeout=30, stop_after=2)] == channels


def test_a_worker_hears_its_own_channel(both, make_app, db):
    app = make_app(schema="other")
    app.launch()
    heard, listener = Queue(), app._engine().listener
    listener.subscribe(REPLIES, heard.put)
    assert heard.get(timeout=30) == ""
    for schema in SCHEMAS:
        db.execute("select pg_notify(%s, %s)", [marked(REPLIES, schema), schema])
    assert heard.get(timeout=30) == "other"


def test_an_install_does_not_wait_for_another_schemas(db, connect):
    connect().execute(
        script("one").removesuffix("commit;\n")
        + "set local idle_in_transaction_session_timeout = 0"
    )
    assert install(db, 0.1, "two")
    with pytest.raises(dbos.SchemaError, match="waited"):
        install(db, 0.1, "one")
