"""Continuing, asking and graceful cancels, against whatever else happens at that moment."""

from datetime import timedelta

import psycopg
import pytest

from tests.sql.engine import Worker, call, enqueue, ids, item, racing, stored, value, verdicts
from tests.sql.test_suspension import suspend
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column

CHILD = {"workflow_name": "job", "inputs": ["{}"], "queue_name": "jobs"}


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs")
    return Worker(db, "worker", log_format=3)


def act(db, run, act, step_id, **fields):
    names = {"ask": "DBOS.ask", "hear_cancel": "DBOS.cancelRequested", "recv": "DBOS.recv"}
    made = item(run, act=act, step_id=step_id, name=names.get(act, act), **fields)
    [answer] = call(db, "perform_steps", [made])
    return answer


def ask(db, run, subject_id):
    """Gives the fields with which to look for the reply."""
    act(db, run, "ask", 0, subject_id=subject_id, message="1", idempotency_key="k")
    return {"subject_id": subject_id, "request_id": f"k::{subject_id}"}


def answer(db, run):
    act(db, run, "recv", 0)
    act(db, run, "reply", 2, request_step_id=0, output="5")


def start_child(db, run, step_id=0):
    [started] = call(db, "start_children", [item(run, step_id=step_id, request=CHILD)])
    return started.detail["ids"][0]


def go_on(db, worker, run, **fields):
    assert verdicts(db, "continue_workflows", item(run, input="{}", **fields)) == ["done"]
    [run] = worker.claim()
    return run


@pytest.fixture
def family(db, worker):
    """A parent and its child, both running."""
    parent = worker.take("p")
    start_child(db, parent)
    [child] = worker.claim()
    return parent, child


def hand_in(db, worker, parent, child):
    worker.finish(child, output="1")
    assert act(db, parent, "await", 5, child_id=child.workflow_id).verdict == "done"


def workflows(db):
    return column(db, "select workflow_id from dbos.workflows order by 1")


def test_a_request_that_commits_during_a_continue_reaches_the_next_generation(db, worker, connect):
    run, other = worker.take("w"), connect()
    with other.transaction():
        request_id = value(other, "submit_request", "w", "1")
        run = go_on(db, worker, run)
    answer(db, run)
    assert call(db, "request_outcome", "w", request_id)[0][:2] == ("replied", "5")


def test_a_repeat_during_a_continue_is_dropped_and_gets_the_reply(db, worker, connect):
    run, other = worker.take("w"), connect()
    request_id = value(db, "submit_request", "w", "1", None, "k")
    answer(db, run)
    with racing(db, other) as behind:
        verdicts(db, "continue_workflows", item(run, input="{}"))
        repeat = behind(value, other, "submit_request", "w", "1", None, "k")
    assert call(db, "request_outcome", "w", repeat.result())[0][:2] == ("replied", "5")
    [run] = worker.claim()
    assert (repeat.result(), act(db, run, "recv", 0).verdict) == (request_id, "waiting")


def test_a_cancel_that_waits_for_a_continue_reaches_the_next_generation(db, worker, connect):
    run, other = worker.take("w"), connect()
    with racing(db, other) as behind:
        verdicts(db, "continue_workflows", item(run, input="{}"))
        behind(call, other, "request_cancel", "w", "1 hour")
    [run] = worker.claim()
    assert (run.history["generation"], worker.heartbeat(run)) == (1, {"w": "cancelling"})


@pytest.mark.parametrize("cause", ["parked", "cancelled"])
def test_a_rewind_that_deletes_a_request_wakes_its_asker(db, worker, cause):
    callee, asker = worker.take("w"), worker.take("asker")
    asked = ask(db, asker, "w")
    wait = {"step_id": 1, "kind": "reply", "id": "w", "key": asked["request_id"]}
    suspend(db, asker, wait, wait | {"kind": "outcome", "key": None})
    assert worker.claim() == []

    worker.release(callee, cause)
    call(db, "rewind_workflow", "w")
    assert sorted(ids(worker.claim())) == ["asker", "w"]


def test_a_reply_stays_until_the_workflow_that_asked_has_heard_it(db, worker):
    callee, asker = worker.take("w"), worker.take("asker")
    asked = ask(db, asker, "w")
    answer(db, callee)
    callee = go_on(db, worker, callee)
    set_clock_offset(db, timedelta(days=3))
    callee = go_on(db, worker, callee)

    assert act(db, asker, "get_reply", 1, **asked).detail["output"] == "5"
    go_on(db, worker, callee)
    assert column(db, "select request_id from dbos.requests") == []


@pytest.mark.parametrize("is_parents", [False, True])
def test_a_child_stays_if_it_holds_anothers_reply(db, worker, family, is_parents):
    parent, child = family
    if is_parents:
        act(db, parent, "ask", 1, subject_id="p-0", message="1", idempotency_key="k")
    else:
        call(db, "submit_request", "p-0", "1", None, "k")
    answer(db, child)
    hand_in(db, worker, parent, child)
    go_on(db, worker, parent)
    assert workflows(db) == (["p"] if is_parents else ["p", "p-0"])


def test_a_child_stays_while_a_cancel_must_pass_through_it(db, worker, family):
    parent, child = family
    start_child(db, child)
    worker.claim()
    hand_in(db, worker, parent, child)
    go_on(db, worker, parent)
    call(db, "cancel_workflow", "p", True)
    assert stored(db, "p-0-0").status == "CANCELLED"


def test_a_child_stays_if_the_new_input_may_name_it_unseen(db, worker, family):
    parent, child = family
    hand_in(db, worker, parent, child)
    go_on(db, worker, parent, serialization="encrypted")
    assert workflows(db) == ["p", "p-0"]


def test_a_cancel_that_both_share_does_not_reach_the_asker_as_no_reply(db, worker):
    callee, asker = worker.take("w"), worker.take("asker")
    asked = ask(db, asker, "w")
    call(db, "request_cancels", ["w", "asker"], "1 hour")
    worker.release(callee, "cancelled")
    assert act(db, asker, "get_reply", 1, **asked).verdict == "waiting"

    act(db, asker, "hear_cancel", 3)
    assert "NoReply" in act(db, asker, "get_reply", 4, **asked).detail["error"]


@pytest.mark.parametrize("children", [False, True])
def test_a_child_that_starts_before_its_parent_hears_is_asked_too(db, worker, children):
    run = worker.take("w")
    call(db, "request_cancel", "w", "1 hour", children)
    call(db, "request_cancel", "w", "1 hour")
    late = start_child(db, run)
    act(db, run, "hear_cancel", 1)
    cleaner = start_child(db, run, 2)
    states = [stored(db, each).cancel_state for each in (late, cleaner)]
    assert states == ["requested_at_rest" if children else None, None]


def test_a_debounce_does_not_join_a_workflow_that_was_asked_to_cancel(db, worker):
    first = value(db, "debounce_workflow", "job", "k", "1 hour", "[1]", "jobs")
    call(db, "request_cancel", first, "1 minute")
    assert value(db, "debounce_workflow", "job", "k", "1 hour", "[2]", "jobs") != first
    assert ids(worker.claim()) == [first]


@pytest.mark.parametrize("start_step", [0, 1])
def test_a_rewind_to_before_it_heard_has_it_hear_again(db, worker, start_step):
    run = worker.take("w")
    call(db, "request_cancel", "w", "1 hour")
    act(db, run, "hear_cancel", 0)
    worker.release(run, "parked")
    call(db, "rewind_workflow", "w", start_step)
    [run] = worker.claim()
    assert run.history["cancel"] == ("heard" if start_step else "requested_at_rest")


@pytest.mark.parametrize("revival", ["resume_workflow", "fork_workflow"])
def test_a_clean_up_that_is_asked_again_has_heard_already(db, worker, family, revival):
    run, _ = family
    call(db, "request_cancel", "p", "1 hour")
    act(db, run, "hear_cancel", 1)
    call(db, "cancel_workflow", "p", True)
    call(db, revival, "p", *([2] if revival == "fork_workflow" else []))
    [run] = worker.claim()
    call(db, "request_cancel", run.workflow_id, "1 hour")
    assert act(db, run, "await", 2, child_id="p-0").verdict == "done"


def test_a_producer_asks_but_reads_no_reply(db, worker):
    enqueue(db, "w")
    with db.transaction(force_rollback=True):
        db.execute("create role asking_producer")
        call(db, "grant_access", "asking_producer", "producer")
        db.execute("set local role asking_producer")
        assert value(db, "submit_request", "w", "1", None, "k") == "k::w"
        for query in (
            "select dbos.request_outcome('w', 'k::w')",
            "select from dbos.requests",
            "select dbos._answer('w', '{k::w}', '1', null, null)",
            "select dbos.request_cancel('w', '1 hour')",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege), db.transaction():
                db.execute(query)


@pytest.mark.parametrize(
    ("damage", "invariant"),
    [
        ("update dbos.requests set workflow_uuid = 'other'", "request_matches_message"),
        ("update dbos.requests set received_step_id = null", "request_matches_message"),
        ("update dbos.requests set error = '{}'", "request_has_one_answer"),
        ("update dbos.requests set output = null, serialization = null", "reply_is_stored"),
        ("update dbos.requests set reply_step_id = 9", "reply_is_stored"),
        (
            "update dbos.requests set output = null, serialization = null, reply_step_id = null;"
            "update dbos.notifications set discarded_at = 1",
            "dropped_request_is_answered",
        ),
        ("update dbos.workflow_status set log_format = 2", "format_bars_older_workers"),
        ("update dbos.workflow_status set workflow_deadline_epoch_ms = null", "grace_ends"),
        ("update dbos.workflow_status set cancel_state = 'heard'", "cancel_is_heard_once"),
        (
            "update dbos.operation_outputs set function_name = 'DBOS.cancelRequested'",
            "cancel_is_heard_once",
        ),
        (
            f"update dbos.workflow_status set owner_xid = null, wake_at = {2**62};"
            "insert into dbos.waits (workflow_uuid, step_id, kind, awaits_all, until_at)"
            f" values ('w', 3, 'sleep', false, {2**62})",
            "cancel_wakes",
        ),
    ],
)
def test_check_invariants_sees_damage(db, worker, damage, invariant):
    run = worker.take("w")
    call(db, "submit_request", "w", "1")
    answer(db, run)
    call(db, "request_cancel", "w", "1 hour")
    with db.transaction(force_rollback=True):
        db.execute(damage)
        assert [each.invariant for each in call(db, "check_invariants")] == [invariant]
