"""A real worker, with its default of 100 threads, on a server with 100 connections."""

import pytest

import dbos_pg as dbos
from tests.support import wait_until

MODES = {
    "closing": {},
    "persistent": {"CONN_MAX_AGE": None},
    "pool": {"OPTIONS": {"pool": {"min_size": 2, "max_size": 20, "timeout": 30}}},
}
MODES["checked pool"] = MODES["pool"] | {"CONN_HEALTH_CHECKS": True}
KINDS = ["note", "note_async", "note_once", "note_once_async"]
# A session has the worker's name during a transaction step.
DJANGOS = """
    from pg_stat_activity
    where datname = current_database() and (application_name = 'shop' or wait_event = 'advisory')
"""
BLOCKED = f"select count(*) {DJANGOS} and wait_event = 'advisory'"


def serve(project, mode):
    options = {**project.database["OPTIONS"], **MODES[mode].get("OPTIONS", {})}
    project.database |= MODES[mode] | {"OPTIONS": options | {"application_name": "shop"}}
    project.start("dbos", "worker").wait_for_log("serving")


def count(db, query):
    return db.execute(query).fetchone()[0]


@pytest.mark.parametrize(
    ("mode", "kinds"),
    [
        ("closing", ["note", "note_once_async"]),
        ("persistent", KINDS),
        ("pool", ["note", "note_async", "note_once"]),
        ("checked pool", ["note"]),
    ],
)
def test_a_crowd_of_steps_then_a_failover(new_project, private_server, connect, mode, kinds):
    db = connect(private_server.url())
    assert count(db, "show max_connections") == "100"
    db.execute("create table shop_note (id bigserial primary key, text text not null)")
    new_project.use(private_server.url())
    serve(new_project, mode)
    with dbos.Client(private_server.url(), "django") as client:
        for name in kinds:
            db.execute("select pg_advisory_lock(7)")
            enqueue = "select dbos.enqueue(%s, '[\"tea\"]') from generate_series(1, 100)"
            ids = [id for (id,) in db.execute(enqueue, [name])]
            wait_until(lambda: len(client.list_workflows(status="PENDING")) == 100)
            wait_until(lambda: count(db, BLOCKED) >= 20)
            assert count(db, f"select count(*) {DJANGOS}") == 20
            db.execute("select pg_advisory_unlock(7)")
            sessions = set(dbos.join_workflows(map(client.retrieve_workflow, ids)))
            assert len(sessions) == (100 if mode == "closing" else 20)

            db.execute(f"select pg_terminate_backend(pid) {DJANGOS}")
            alive = "select count(*) from pg_stat_activity where pid = any(%s)"
            wait_until(lambda: db.execute(alive, [[*sessions]]).fetchone() == (0,))  # noqa: B023
            for _ in range(20):
                client.enqueue(name, "cups").result(30)
    assert count(db, "select count(*) from shop_note") == 120 * len(kinds)


def test_a_connection_left_on_the_loops_threads_survives_a_failover(project, database_url, db):
    serve(project, "closing")
    with dbos.Client(database_url, "django") as client:
        for _ in range(3):
            client.enqueue("note_in_thread", "tea").result(30)
            assert count(db, f"select count(pg_terminate_backend(pid, 10000)) {DJANGOS}") >= 1


def test_a_connection_is_kept_no_longer_than_its_age(project, database_url):
    project.database["CONN_MAX_AGE"] = 1
    project.start("dbos", "worker").wait_for_log("serving")
    with dbos.Client(database_url, "django") as client:
        first = client.enqueue("note", "tea").result(30)
        wait_until(lambda: client.enqueue("note", "tea").result(30) != first)


def test_steps_that_time_out_give_their_turn_back(project, database_url, db):
    project.settings["DBOS"] = {"STEP_CONNECTIONS": 1}
    serve(project, "closing")
    with dbos.Client(database_url, "django") as client:
        db.execute("select pg_advisory_lock(7)")
        holder = client.enqueue("note", "first")
        wait_until(lambda: count(db, BLOCKED))
        for name in ("hasty", "hasty_async"):
            with pytest.raises(dbos.StepTimeout):
                client.enqueue(name, "too late").result(30)
        db.execute("select pg_advisory_unlock(7)")
        holder.result(30)
        for name in KINDS:
            client.enqueue(name, "last").result(30)
    assert {text for (text,) in db.execute("select text from shop_note")} == {"first", "last"}


def test_steps_that_wait_for_a_turn_keep_no_thread_from_its_holder(project, database_url, db):
    project.settings["DBOS"] = {"STEP_CONNECTIONS": 1, "OPTIONS": {"max_threads": 2}}
    serve(project, "closing")
    with dbos.Client(database_url, "django") as client:
        db.execute("select pg_advisory_lock(7)")
        handles = [client.enqueue("note_then_borrow_threads", "holder")]
        wait_until(lambda: count(db, BLOCKED))
        # More than the loop's executor has threads.
        for name, many in (("note_in_thread", 33), ("note_on_a_step_thread", 2)):
            handles += [client.enqueue(name, "waiter") for _ in range(many)]
        wait_until(lambda: count(db, "select count(*) from dbos.running_steps") == len(handles))
        db.execute("select pg_advisory_unlock(7)")
        for handle in handles:
            handle.result(20)
