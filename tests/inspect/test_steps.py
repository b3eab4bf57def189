"""Calls that wait or back off, and records that were forgotten."""

from datetime import timedelta

from tests.inspect.names import ID, KEY, OTHER, enqueue, suspend, take
from tests.sql.engine import call, item, rows
from tests.support.clock import set_clock_offset

DAY = 86_400_000


def act(db, run, act, name, step_id=0, **fields):
    request = item(run, act=act, name=f"DBOS.{name}", step_id=step_id, **fields)
    [answer] = call(db, "perform_steps", [request])
    return answer.detail


def states(db):
    found = call(db, "explain_steps", ID)
    return [
        (row.step_id, row.name, row.state, (row.detail or "").split(", until")[0]) for row in found
    ]


def test_a_recv_is_one_call_from_its_wait_to_its_timeout(db, worker):
    run = take(worker)
    limit = act(db, run, "recv", "recv", topic="paid", timeout_ms=DAY)
    assert states(db) == [
        (1, "DBOS.sleep", "waiting", "a sleep or the time limit of a wait at step 0: 1 day")
    ]
    suspend(db, run, kind="message", id=ID, key="paid", wake_at=limit["wake_at"])
    assert states(db) == [
        (0, "DBOS.recv", "waiting", "waits up to 1 day for a message on topic 'paid'")
    ]
    [waiting], [timer] = call(db, "explain_steps", ID), call(db, "list_workflow_steps", ID)
    assert (waiting.completed_at, waiting.due_at) == (None, timer.completed_at)
    assert (timer.step_id, timer.name, timer.output) == (1, "DBOS.sleep", limit["wake_at"])

    set_clock_offset(db, timedelta(days=2))
    [run] = worker.claim()
    act(db, run, "recv", "recv", topic="paid", timeout_ms=DAY)
    sleep = act(db, run, "sleep", "sleep", 2, duration_ms=5_400_000)
    suspend(db, run, step_id=2, kind="sleep", wake_at=sleep["wake_at"])
    assert states(db) == [
        (0, "DBOS.recv", "timed_out", "timed out after 1 day"),
        (2, "DBOS.sleep", "sleeping", "sleeps for 1 hour 30 minutes"),
    ]
    call(db, "cancel_workflow", ID)
    assert states(db)[1] == (2, "DBOS.sleep", "stopped", "was to sleep for 1 hour 30 minutes")


def test_a_sleep_after_a_result_is_no_time_limit(db, worker):
    worker.finish(take(worker, OTHER), output="1")
    run = take(worker)
    act(db, run, "await", "getResult", child_id=OTHER, timeout_ms=DAY)
    act(db, run, "await", "getResult", 2, child_id=OTHER)
    set_clock_offset(db, timedelta(seconds=1))
    act(db, run, "sleep", "sleep", 3, duration_ms=0)
    act(db, run, "get_event", "getEvent", 4, subject_id=OTHER, key="total")
    suspend(db, run, step_id=4, kind="event", id=OTHER, key="total")
    assert [state[:3] for state in states(db)] == [
        (0, "DBOS.getResult", "succeeded"),
        (2, "DBOS.getResult", "succeeded"),
        (3, "DBOS.sleep", "succeeded"),
        (4, "DBOS.getEvent", "waiting"),
    ]
    assert states(db)[-1][-1].startswith("waits for event 'total' of workflow")
    assert [row.step_id for row in call(db, "explain_steps", ID, 1, 2)] == [2, 3]


def test_a_wait_that_the_body_gave_up_is_not_shown_as_waiting(db, worker):
    run = take(worker)
    act(db, run, "recv", "recv", timeout_ms=DAY)
    suspend(db, run, step_id=2, kind="outcome", id=ID)
    assert [(step_id, state) for step_id, _, state, _ in states(db)] == [
        (1, "stopped"),
        (2, "waiting"),
    ]


def test_a_step_that_backs_off_shows_its_attempts_until_it_is_recorded(db, worker):
    run = take(worker)
    worker.fail(run, attempt=2, error='{"name":"Down","message":"503"}', retry_in_ms=DAY)
    [step] = call(db, "explain_steps", ID)
    assert (step.state, step.attempts, step.due_at is None) == ("backing_off", 2, False)
    assert step.detail.startswith("failed 2 times; next attempt in ")
    assert step.detail.endswith("Last error: Down: 503")
    db.execute(call(db, "explain_workflow", ID)[-1].hint)
    assert states(db)[0][2] == "retrying"
    worker.checkpoint(run, output="1", attempts=3)
    assert states(db) == [(0, "step", "succeeded", "")]


def test_each_rewind_keeps_its_steps_outcome_and_unread_messages(db, worker):
    enqueue(db)
    for result in "12":
        [run] = worker.claim()
        worker.checkpoint(run, output="0")
        worker.checkpoint(run, 1, output=result)
        call(db, "send_message", ID, result, KEY)
        worker.finish(run, output=result)
        call(db, "rewind_workflow", ID, 1)

    kept = call(db, "list_forgotten_steps", ID)
    assert [(row.round, row.cause, row.step_id, row.kind, row.output) for row in kept] == [
        (round, "rewind", *entry, round)
        for round in (1, 2)
        for entry in [(1, "step"), (None, "outcome"), (None, "message")]
    ]
    assert {row.output for row in call(db, "list_forgotten_steps", ID, False)} == {None}
    call(db, "delete_workflow", ID)
    assert rows(db, "select * from dbos.forgotten_steps") == []
