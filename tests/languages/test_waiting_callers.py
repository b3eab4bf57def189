"""`wait_event`, `wait_stream`, and what a producer may read."""

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

import dbos_pg as dbos
from tests.sql.engine import Worker, call, item, refused, result, rows, value
from tests.support import wait_until


@pytest.fixture
def worker(db):
    return Worker(db, "worker")


def publish(db, run, act, step_id, value=None):
    call(db, "perform_steps", [item(run, act=act, name=act, step_id=step_id, key="k", value=value)])


def asleep(db, waiting):
    query = "select from pg_stat_activity where pid = %s and wait_event = 'PgSleep'"
    wait_until(lambda: rows(db, query, waiting.pid))
    return waiting


def test_wait_event(db, worker, background):
    run = worker.take("w", queue_name=None)
    assert rows(db, "call dbos.wait_event('w', 'k', '10 ms')") == [(False, None, "PENDING")]
    waiting = asleep(db, background("call dbos.wait_event('w', 'k')"))
    never = asleep(db, background("call dbos.wait_event('w', 'other')"))
    publish(db, run, "set_event", 0, "null")
    assert waiting.result(30).fetchone() == (True, None, "PENDING")
    worker.finish(run, output="1")
    assert never.result(30).fetchone() == (False, None, "SUCCESS")


def stream(db, start, most=1000):
    [row] = rows(db, "call dbos.wait_stream('w', 'k', %s, '0', %s)", start, most)
    return [entry["value"] for entry in row.entries], row.next_start, row.is_closed


@pytest.mark.parametrize("ending", ["close", "finish", "park"])
def test_wait_stream_tells_a_closed_stream_from_a_quiet_one(db, worker, background, ending):
    run = worker.take("w", queue_name=None)
    assert stream(db, 0) == ([], 0, False)
    waiting = asleep(db, background("call dbos.wait_stream('w', 'k')"))
    publish(db, run, "write_stream", 0, "null")
    assert waiting.result(30).fetchone()[0] == [{"offset": 0, "attempt": 1, "value": None}]
    publish(db, run, "write_stream", 1, '"b"')

    waiting = asleep(db, background("call dbos.wait_stream('w', 'k', 2)"))
    if ending == "close":
        publish(db, run, "close_stream", 2)
    elif ending == "finish":
        worker.finish(run, output="1")
    else:
        worker.release(run, "parked")
    is_closed = ending != "park"
    assert waiting.result(30).fetchone()[:3] == ([], 2, is_closed)
    assert stream(db, 0, most=1) == ([None], 1, False)
    assert stream(db, 0) == ([None, "b"], 2, is_closed)
    assert stream(db, 9) == ([], 9, is_closed)


@pytest.mark.parametrize("procedure", ["wait_event", "wait_stream"])
def test_bad_waits(db, worker, procedure):
    worker.take("w", queue_name=None)
    with refused(db, "absent", "DB002"):
        db.execute(f"call dbos.{procedure}('absent', 'k')")
    with refused(db, "timeout"):
        db.execute(f"call dbos.{procedure}('w', 'k', timeout => '-1 s')")
    with refused(db, "key"):
        db.execute(f"call dbos.{procedure}('w', null)")


READS = [
    "select dbos.workflow_result('w')",
    "select dbos.workflow_outcomes('{absent,w}')",
    "select dbos.first_finished('{w}')",
    "select dbos.get_event('w', 'k')",
    "select dbos.read_stream('w', 'k')",
    """select dbos.check_conditions('[{"kind": "result", "id": "w"}]')""",
    "select dbos._granted_workflow_result('w')",
    "select dbos.request_outcome('w', 'r')",
    "call dbos.wait_workflow('w', '0')",
    "call dbos.wait_event('w', 'k', '0')",
    "call dbos.wait_stream('w', 'k', 0, '0')",
    "call dbos.ask_workflow('w', '1', timeout => '0')",
]


def test_a_producer_reads_what_it_enqueued_and_no_more(db, worker, make_role, acting):
    ada, bob = acting(make_role("producer")), acting(make_role("producer"))
    call(ada, "enqueue", "job", '["secret"]', workflow_id="w")
    call(bob, "enqueue", "job", '["secret"]', workflow_id="w")
    for read in READS:
        ada.execute(read)
        with refused(db, "did not enqueue", "42501"):
            bob.execute(read)

    db.execute("grant create on schema public to public")
    bob.execute(
        """create function peek(jsonb) returns boolean language plpgsql cost 0.0001
        as $$ begin raise 'saw %', $1; end $$"""
    )
    assert rows(bob, "select * from dbos.visible_workflows where peek(input)") == []
    assert rows(ada, "select workflow_id from dbos.visible_workflows") == [("w",)]


def test_what_two_producers_debounce_is_neithers(db, worker, make_role, acting):
    ada, bob = acting(make_role("producer")), acting(make_role("producer"))
    [id] = {value(ada, "debounce_workflow", "job", "key", "1 hour") for _ in range(2)}
    assert result(ada, id).status == "DELAYED"
    assert value(bob, "debounce_workflow", "job", "key", "1 hour") == id
    for each in (ada, bob):
        with refused(db, "did not enqueue", "42501"):
            result(each, id)


def test_a_function_of_ones_own_has_its_owners_reach(db, worker, make_role, acting):
    call(db, "enqueue", "job", workflow_id="w")
    db.execute("grant create on schema public to public; grant usage on schema dbos to public")
    wrapper = """create function {}() returns text security definer
        return (select status from dbos.workflow_result('w'))"""
    producer, stranger = acting(make_role("producer")), acting(make_role())
    acting(make_role("reader")).execute(wrapper.format("readers"))
    producer.execute(wrapper.format("producers"))
    for session in (producer, stranger):
        assert rows(session, "select readers()") == [("ENQUEUED",)]
        for attempt in ("producers()", "dbos._granted_workflow_result('w')"):
            with refused(db, "permission denied", "42501"):
                session.execute(f"select {attempt}")


def test_a_single_grant_to_a_role_with_no_level_reads_all(db, worker, make_role, acting):
    role = make_role()
    grant = (
        "grant usage on schema dbos to {0}; grant execute on function dbos.workflow_result to {0}"
    )
    db.execute(sql.SQL(grant).format(sql.Identifier(role)))
    call(db, "enqueue", "job", workflow_id="w")
    assert result(acting(role), "w").status == "ENQUEUED"


def test_a_client_that_is_only_a_producer(app, database_url, make_role):
    @app.workflow
    def echo():
        dbos.set_event("stage", 1)
        dbos.write_stream("log", 2)
        dbos.recv_request(timeout=None).reply(3)
        return 4

    app.launch()
    url = make_conninfo(database_url, user=make_role("producer"), password="secret")
    with dbos.Client(url) as client:
        id = client.enqueue("echo").workflow_id
        assert client.get_event(id, "stage") == 1
        assert client.ask(id, None) == 3
        assert client.retrieve_workflow(id).result(30) == 4
        assert [entry.value for entry in client.read_stream(id, "log")] == [2]
        with pytest.raises(dbos.WorkflowNotFound):
            client.retrieve_workflow(echo.start().workflow_id)

        anothers = echo.start().workflow_id
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="did not enqueue"):
            client.ask(anothers, None)
        assert app.list_workflow_messages(anothers) == []
