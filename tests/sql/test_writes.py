"""Checkpoints, failed attempts, finishes and releases, and the token that guards them."""

from datetime import timedelta

from tests.sql.engine import (
    call,
    contents,
    enqueue,
    item,
    racing,
    result,
    rows,
    stored,
    value,
    verdicts,
)
from tests.support.clock import set_clock_offset


def test_the_first_checkpoint_stands_and_comes_back_with_the_claim(worker, rival):
    run = worker.take("a")
    assert worker.checkpoint(run, 0, output='{"b":1,"a":2}') == "done"
    assert worker.checkpoint(run, 0, output="2") == "done"
    assert worker.checkpoint(run, 1, error="{}", kind="transaction") == "done"
    worker.release(run)
    [replay] = rival.claim()
    assert [(s["step_id"], s["kind"], s["output"], s["error"]) for s in replay.history] == [
        (0, "step", '{"b":1,"a":2}', None),
        (1, "transaction", None, "{}"),
    ]


def test_the_first_outcome_stands(db, worker):
    run = worker.take("a")
    assert worker.finish(run, output="1") == "done"
    assert worker.finish(run, error="{}") == "fenced"
    assert value(db, "cancel_workflow", "a") == "already_finished"
    assert value(db, "resume_workflow", "a") == "already_finished"
    assert result(db, "a") == ("SUCCESS", 1, None)


def test_a_finish_may_share_a_batch_with_its_repeat(db, worker):
    a, b = worker.take("a"), worker.take("b")
    batch = [item(a, output="1"), item(b, error='{"name":"E"}'), item(a, error="{}")]
    assert verdicts(db, "finish_workflows", *batch) == ["done"] * 3
    assert result(db, "a") == ("SUCCESS", 1, None)
    assert result(db, "b") == ("ERROR", None, {"name": "E"})


def test_each_item_gets_its_own_verdict_while_a_user_holds_a_row(db, other, worker):
    held = worker.take("held")
    fields = {"step_id": 0, "name": "step", "attempt": 1}
    for function in ("checkpoint_steps", "fail_attempts", "finish_workflows", "release_workflows"):
        free = worker.take(function)
        runs = [held, free._replace(token=None), free._replace(workflow_id="unknown"), free]
        with other.transaction(force_rollback=True):
            call(other, "cancel_workflow", "held")
            answers = verdicts(db, function, *(item(run, **fields) for run in runs))
        assert answers == ["busy", "fenced", "fenced", "done"]
        assert verdicts(db, function) == []
    assert rows(db, "select * from dbos.steps where workflow_id = 'held'") == []
    assert worker.finish(held) == "done"


def test_an_open_send_does_not_make_its_destination_busy(other, worker):
    run = worker.take("a")
    with other.transaction():
        other.execute(
            "insert into dbos.notifications (destination_uuid, message) values ('a', '1')"
        )
        assert (worker.checkpoint(run), worker.finish(run)) == ("done", "done")


def test_writes_behind_a_cancel_are_busy_and_then_fenced(db, other, worker):
    run = worker.take("a")
    with other.transaction():
        call(other, "cancel_workflow", "a")
        assert worker.write_everything(run) == {"busy"}
    before = contents(db)
    assert worker.write_everything(run) == {"fenced"}
    assert contents(db) == before
    assert worker.heartbeat(run) == {"a": "lost"}


def test_a_cancel_waits_for_a_checkpoint_and_keeps_it(db, other, worker):
    run = worker.take("a")
    with racing(db, other) as behind:
        worker.checkpoint(run, output="1")
        cancel = behind(value, other, "cancel_workflow", "a")
    assert cancel.result() == "cancelled"
    call(db, "resume_workflow", "a")
    [replay] = worker.claim()
    assert [step["output"] for step in replay.history] == ["1"]


def test_a_cancel_behind_a_finish_changes_nothing(db, other, worker):
    run = worker.take("a")
    with racing(db, other) as behind:
        worker.finish(run, output="1")
        cancel = behind(value, other, "cancel_workflow", "a")
    assert cancel.result() == "already_finished"
    assert result(db, "a") == ("SUCCESS", 1, None)


def test_a_workers_old_token_does_not_reach_its_new_run(db, worker):
    old = worker.take("a")
    assert value(db, "resume_workflow", "a") == "resumed"
    [new] = worker.claim()
    assert worker.write_everything(old) == {"fenced"}
    assert worker.finish(new) == "done"


def test_resume_returns_to_the_former_queue_unless_told_otherwise(db, worker):
    call(db, "cancel_workflow", enqueue(db, "a"))
    assert stored(db, "a").queue_name is None
    call(db, "resume_workflow", "a")
    assert (stored(db, "a").queue_name, stored(db, "a").completed_at) == ("jobs", None)
    call(db, "resume_workflow", "a", "mail")
    assert stored(db, "a").queue_name == "mail"


def test_failed_attempts_and_their_back_off_outlive_the_run(db, worker, rival):
    run = worker.take("a")
    assert worker.fail(run, 2, retry_in_ms=3_600_000) == "waiting"
    assert worker.fail(run, 1, retry_in_ms=0) == "waiting"
    worker.release(run)

    [replay] = rival.claim()
    assert [step["failures"] for step in replay.history] == [2]
    set_clock_offset(db, timedelta(hours=1))
    assert rival.fail(replay, 2, retry_in_ms=3_600_000) == "done"
    rival.checkpoint(replay, output="1", attempts=3)
    rival.release(replay)
    assert [(s["output"], s["failures"]) for s in worker.claim()[0].history] == [("1", None)]
    assert rows(db, "select attempts from dbos.steps") == [(3,)]


def test_a_stale_owner_neither_acts_nor_starts_children_nor_suspends(db, worker, rival):
    stale = worker.take("a")
    worker.release(stale)
    rival.claim()
    before = contents(db)
    for function, fields in {
        "perform_steps": {"act": "set_event", "name": "set", "key": "stage", "value": "1"},
        "start_children": {"request": {"workflow_name": "job", "inputs": ["{}"]}},
        "suspend_workflows": {"waits": [{"step_id": 0, "kind": "sleep"}]},
    }.items():
        assert verdicts(db, function, item(stale, step_id=0, **fields)) == ["fenced"]
    assert contents(db) == before
