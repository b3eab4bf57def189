"""Leaves a workflow in each unfinished state, and finishes them in another database.

Frozen releases hold histories of these workflows. So add new ones, but change none.
"""

import threading
from contextlib import contextmanager
from datetime import timedelta

import psycopg

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset

# Far enough that no frozen timer comes due by itself.
CENTURY = timedelta(days=36500)
EFFECTS = "create table public.effects (workflow_id text primary key)"
# Each value comes from a step that says when it ran, which shows whether it ran again.
RESULTS = {
    "queued": ["after", "after"],
    "delayed": ["after", "after"],
    "running": ["before", "after"],
    "cancelled": ["after", "after"],
    "sleeping": ["before", "after"],
    "receiving": ["before", "early", "late"],
    "watching": ["before", "late"],
    "parent": ["before", ["before", "late"]],
}


def build_app(url, era, hold=lambda: None):
    app = dbos.DBOS("in-flight", database_url=url, lease=2)

    @dbos.step(name="mark")
    def mark():
        return era

    @dbos.step(name="held")
    def held():
        hold()
        return era

    @dbos.transaction(name="write")
    def write(connection):
        connection.execute("insert into public.effects values (%s)", [dbos.workflow_id()])
        return era

    @app.workflow(name="work")
    def work():
        return [write(), held()]

    @app.workflow(name="sleeping")
    def sleeping():
        first = mark()
        dbos.sleep(CENTURY)
        return [first, mark()]

    @app.workflow(name="receiving")
    def receiving():
        first = mark()
        dbos.set_event("opened", first)
        dbos.write_stream("log", first)
        late = dbos.recv("late", timeout=3 * CENTURY)
        dbos.set_event("closed", late)
        return [first, dbos.recv("early"), late]

    @app.workflow(name="watching")
    def watching():
        return [mark(), dbos.get_event("receiving", "closed", timeout=3 * CENTURY)]

    @app.workflow(name="parent")
    def parent():
        return [mark(), watching.options(workflow_id="child").start().result()]

    return app


@contextmanager
def workflows_in_flight(url):
    """Inside the block, a live worker is in the middle of a step."""
    is_held, is_released = threading.Event(), threading.Event()
    app = build_app(url, "before", lambda: (is_held.set(), is_released.wait()))
    app.queue("single", concurrency=1)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(EFFECTS)
        app.launch()
        try:
            app.enqueue("work", workflow_id="running", queue="single")
            wait_until(is_held.is_set)
            app.enqueue("work", workflow_id="queued", queue="single")
            app.enqueue("work", workflow_id="delayed", queue="single", delay=CENTURY)
            app.enqueue("work", workflow_id="cancelled", queue="single")
            app.cancel_workflow("cancelled")
            for name in ("receiving", "sleeping", "watching", "parent"):
                app.enqueue(name, workflow_id=name)
            app.send("receiving", "early", topic="early")
            suspended = "select count(distinct workflow_uuid) from dbos.waits"
            wait_until(lambda: db.execute(suspended).fetchone() == (5,))
            yield
        finally:
            is_released.set()
            app.shutdown(timeout=1)


def assert_they_finish(url):
    with psycopg.connect(url, autocommit=True) as db, build_app(url, "after") as app:
        ids = [each.workflow_id for each in app.list_workflows() if each.workflow_id != "child"]
        assert {"queued", "running", "sleeping"} <= set(ids)
        set_clock_offset(db, CENTURY + timedelta(days=1))
        app.resume_workflow("cancelled")
        app.send("receiving", "late", topic="late")

        results = {id: app.retrieve_workflow(id).result(timeout=30) for id in ids}

        assert results == {id: RESULTS[id] for id in ids}
        assert app.get_event("receiving", "opened") == "before"
        assert [value for _, _, value in app.read_stream("receiving", "log")] == ["before"]
        assert db.execute("select count(*) from public.effects").fetchone() == (4,)
        assert db.execute("select * from dbos.check_invariants()").fetchall() == []
