"""The short path of the protocol, and roles that work one application."""

import json

import psycopg
import pytest

from dbos_pg.db.installer import install
from dbos_pg.testing import Clock
from tests.sql.engine import PARKED, Worker, call, insert, racing, refused, result, rows, value
from tests.support import wait_until

ERROR = '{"name": "Down", "message": "no route"}'


@pytest.fixture
def worker(db):
    return value(db, "open_worker", "mailer", '["mail"]')


def take(db, worker):
    [run] = rows(db, "call dbos.take_workflow(%s, '0')", worker)
    return run


@pytest.fixture
def run(db, worker):
    call(db, "enqueue", "mail", '["ada"]', workflow_id="w")
    return take(db, worker)[:2]


def every_write(run):
    yield "record_step", *run, 5, "late"
    yield "fail_step", *run, 5, "late", ERROR
    yield "sleep_step", *run, 5, "1 s"
    yield "receive_step", *run, 5
    yield "call_step", *run, 5, "mail"
    yield "finish_workflow", *run
    yield "release_workflow", *run


def test_a_take_waits_for_work_and_a_repeat_gives_the_same(db, worker, background):
    assert take(db, worker).workflow_id is None
    taking = background("call dbos.take_workflow(%s, null, 'once')", worker)
    [(renewed,)] = rows(db, "select last_seen_at from dbos.workers")
    wait_until(lambda: rows(db, "select from dbos.workers where last_seen_at > %s", renewed))
    call(db, "enqueue_many", "mail", [r'["\u0000"]', "[2]"])
    first = taking.result(30).fetchone()
    assert first[2:5] == ("mail", {"positionalArgs": ["\0"], "namedArgs": {}}, [])
    assert [tuple(each) for each in call(db, "take_workflows", worker, 9, "once")] == [first]


def test_the_next_worker_gets_the_steps_and_the_last_is_refused(db, worker, run):
    assert value(db, "record_step", *run, 0, "send", '{"b": 1, "a": 2}') is False
    assert value(db, "fail_step", *run, 1, "log", ERROR) is False
    with refused(db, "recorded already, as 'send'", "DB005"):
        call(db, "record_step", *run, 0, "send", "3")
    call(db, "close_worker", worker)
    with refused(db, "not registered", "DB003"):
        call(db, "keep_alive", worker)

    again = take(db, value(db, "open_worker", "mailer", '["mail"]'))
    assert json.dumps([list(step.values()) for step in again.steps]) == json.dumps(
        [[0, "send", {"b": 1, "a": 2}, None], [1, "log", None, json.loads(ERROR)]]
    )
    for write in every_write(run):
        with refused(db, "no longer holds", "DB004"):
            call(db, *write)


def test_a_write_waits_for_a_cancel_under_way_and_is_then_refused(db, connect, run):
    other = connect()
    with racing(db, other) as behind:
        call(db, "cancel_workflow", "w")
        late = behind(call, other, "record_step", *run, 0, "send")
    assert late.exception().sqlstate == "DB004"


def test_a_deadline_refuses_writes_and_keep_alive_tells_of_it(db, worker):
    call(db, "enqueue", "mail", workflow_id="w", timeout="1 hour")
    run = take(db, worker)
    assert run.deadline == rows(db, "select deadline from dbos.workflows")[0][0]
    Clock(db).jump(3601)
    with refused(db, "no longer holds", "DB004"):
        call(db, "finish_workflow", *run[:2])
    assert call(db, "keep_alive", worker, {"w": run.token})[0].state == "expired"


def test_back_off_grows_to_its_limit_and_outlasts_a_resume(db, worker, run):
    for seconds in (100, 300, 500):
        assert value(db, "fail_step", *run, 0, "send", ERROR, 4, "100 s", 3, "500 s") is True
        Clock(db).advance(seconds - 50)
        call(db, "resume_workflow", "w")
        assert take(db, worker).workflow_id is None
        Clock(db).advance(50)
        run = take(db, worker)[:2]
    assert value(db, "fail_step", *run, 0, "send", ERROR, 4) is False
    assert rows(db, "select attempts from dbos.steps") == [(4,)]


def test_a_child_is_started_once_and_awaited(db, worker, run):
    assert call(db, "call_step", *run, 0, "mail", "[1]") == [(True, "w-0", None, None)]
    call(db, "finish_workflow", *take(db, worker)[:2], error=ERROR)
    run = take(db, worker)[:2]
    for _ in range(2):
        assert call(db, "call_step", *run, 0, "mail") == [(False, "w-0", None, json.loads(ERROR))]
    for write in (("sleep_step", "1 s"), ("receive_step",), ("call_step", "other")):
        with refused(db, "recorded already", "DB005"):
            call(db, write[0], *run, 0, *write[1:])


def test_bad_input_is_named(db, worker, run):
    for naming, *write in [
        ("step_id", "record_step", *run, -1, "send"),
        ("reserved", "record_step", *run, 0, "DBOS.sleep"),
        ("error must be like", "fail_step", *run, 0, "send", "{}"),
        ("backoff", "fail_step", *run, 0, "send", ERROR, 2, "1 s", 0),
        ("duration", "sleep_step", *run, 0, "-1 s"),
        ("not both", "finish_workflow", *run, "1", ERROR),
        ("not been asked", "release_workflow", *run, "cancelled"),
        ("workflows must be", "open_worker", "mailer", '"mail"'),
        ("parameters must be", "open_worker", "mailer", [{"name": "x", "parameters": {"a": 1}}]),
        ("max_workflows", "take_workflows", worker, 0),
    ]:
        with refused(db, naming):
            call(db, *write)


def test_what_is_not_json_is_never_passed_off_as_json(db, worker, run):
    insert(db, "pickled", name="mail", queue_name="_dbos_internal_queue", serialization="py_pickle")
    assert take(db, worker).workflow_id is None
    assert result(db, "pickled").status == PARKED
    message = {"destination_id": "w", "message": "gAS", "serialization": "py_pickle"}
    call(db, "submit_messages", [message])
    with refused(db, "py_pickle"):
        call(db, "receive_step", *run, 0)


def test_a_role_works_its_application_and_no_other(db, make_role, acting, worker, run):
    Worker(db, "python", "shop")
    role = make_role(application="images")
    own = acting(role)
    db.execute("drop function dbos.take_workflows; update dbos.dbos_pg_migrations set revision = 0")
    install(db)

    for attempt in [
        ("open_worker", "mailer", '["mail"]'),
        ("open_worker", "images", '["mail"]'),
        ("keep_alive", worker),
        ("take_workflows", worker),
        ("close_worker", worker),
        *every_write(run),
        ("register_worker", "me", "images", "[]"),
        ("claim_workflows", "python"),
        ("workflow_result", "w"),
        ("cancel_workflow", "w"),
    ]:
        with refused(db, "permission denied", "42501"):
            call(own, *attempt)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        own.execute("table dbos.workflows")

    resizer = value(own, "open_worker", "images", '["resize"]')
    call(db, "enqueue", "resize", workflow_id="r")
    mine = take(own, resizer)[:2]
    [refusal] = call(own, "call_step", *mine, 0, "mail")
    assert "needs the producer level" in refusal.error["message"]
    call(db, "grant_access", role, "producer")
    # A replay must take the same path.
    assert call(own, "call_step", *mine, 0, "mail") == [refusal]
    assert call(own, "call_step", *mine, 2, "mail")[0].is_suspended
    call(db, "finish_workflow", *take(db, worker)[:2], "7")
    assert call(own, "call_step", *take(own, resizer)[:2], 2, "mail")[0].output == 7

    call(db, "revoke_access", role)
    call(db, "grant_access", role, "worker", "other")
    with refused(db, "not a worker of application 'images'", "42501"):
        call(own, "keep_alive", resizer)


def test_a_grant_for_one_application_never_looks_narrower_than_it_is(db, make_role):
    with refused(db, "every application already"):
        call(db, "grant_access", db.info.user, "worker", "images")
    role = make_role()
    with refused(db, "only the worker level"):
        call(db, "grant_access", role, "reader", "images")
