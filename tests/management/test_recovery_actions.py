"""Resume, retry-now, discard and fork in SQL, with the test playing the worker."""

from datetime import timedelta

import pytest

from tests.management.test_sql_management import ERROR, start_child, statuses, step_ids
from tests.sql.engine import call, contents, enqueue, ids, item, refused, rows, stored, value
from tests.sql.test_suspension import act, inbox, suspend
from tests.support.clock import set_clock_offset


@pytest.fixture
def warnings(db):
    """Gives the code and the message of each warning since it was last called."""
    heard = []
    db.add_notice_handler(
        lambda notice: heard.append(f"{notice.sqlstate} {notice.message_primary}")
    )

    def warnings():
        found, heard[:] = "\n".join(heard), []
        return found

    return warnings


def await_child(db, run, step_id, child_id):
    request = item(run, act="await", name="DBOS.getResult", step_id=step_id, child_id=child_id)
    [answer] = call(db, "perform_steps", [request])
    return answer.detail["error"]


def fail_of(worker, run, step_id, error):
    worker.finish(run, error=error, failed_step_id=step_id, aftermath_step_id=step_id + 1)


def test_a_resume_warns_unless_the_workflow_had_stopped(db, worker, warnings):
    worker.take("w")
    before = contents(db)
    assert value(db, "resume_workflow", "w", only_stopped=True) == "not_stopped"
    assert contents(db) == before
    db.execute("set dbos.strict = on")
    with refused(db, "is running"):
        call(db, "resume_workflow", "w")
    db.execute("reset dbos.strict")

    assert value(db, "resume_workflow", "w", "jobs", None) == "resumed"
    assert "second time" in warnings()
    call(db, "resume_workflow", "w")
    assert warnings().startswith("01DC1")
    call(db, "resume_workflow", "w", partition_key="elsewhere")
    worker.release(*worker.claim(), "parked")
    assert value(db, "resume_workflow", "w", only_stopped=True) == "resumed"
    call(db, "cancel_workflow", "w")
    assert value(db, "resume_workflow", "w", only_stopped=True) == "resumed"
    assert warnings() == ""


def test_retry_now_ends_a_back_off_and_keeps_the_counts(db, worker, warnings):
    back_off = {"kind": "retry", "wake_in_ms": 600_000}
    loaded, suspended, moved_on = (worker.take(name) for name in "abc")
    for run in (loaded, suspended, moved_on):
        assert worker.fail(run, 2, retry_in_ms=600_000) == "waiting"
    suspend(db, suspended, back_off)
    suspend(db, moved_on, inbox(moved_on) | {"step_id": 1})
    due = [{"kind": "retry", "id": "a", "offset": 0}]
    assert call(db, "check_conditions", due) == []
    with db.transaction(force_rollback=True):
        call(db, "resume_workflow", "b")
    assert "retry_now" in warnings()

    done = call(db, "retry_workflows_now", ["a", "b", "c", "gone"])

    assert [row.outcome for row in done] == ["retried", "retried", "not_backing_off", "not_found"]
    assert call(db, "check_conditions", due) == [(1,)]
    assert value(db, "retry_now", "a") == "not_backing_off"
    # It had not yet heard.
    suspend(db, loaded, back_off)
    woken = worker.claim()
    assert sorted(ids(woken)) == ["a", "b"]
    assert {worker.fail(run, 2, retry_in_ms=600_000) for run in woken} == {"done"}
    assert rows(db, "select distinct failures from dbos.step_failures") == [(2,)]
    assert stored(db, "b").recovery_attempts == 1


def test_resume_takes_along_the_children_whose_cancellation_was_not_seen(db, worker, warnings):
    parent = worker.take("p")
    for step_id in range(3):
        start_child(db, parent, step_id)
    finished, *_ = sorted(worker.claim(), key=lambda run: run.workflow_id)
    start_child(db, finished, 0)
    worker.finish(finished, output="1")
    call(db, "cancel_workflow", "p-2")
    call(db, "perform_steps", [item(parent, act="record", step_id=3, name="DBOS.cancelWorkflow")])
    start_child(db, parent, 4, delay_ms=86_400_000)
    start_child(db, parent, 5)
    call(db, "cancel_workflow", "p-5")
    await_child(db, parent, 6, "p-5")
    set_clock_offset(db, timedelta(seconds=1))
    call(db, "cancel_workflow", "p", children=True)

    with db.transaction(force_rollback=True):
        assert ids(call(db, "resume_workflows", ["p"])) == ["p"]
        assert "without its cancelled children ('p-1', 'p-4')" in warnings()
    with db.transaction(force_rollback=True):
        call(db, "resume_workflows", ["p", "p-1", "p-2", "p-4", "p-5"])
        assert "without" not in warnings()

    done = call(db, "resume_workflows", ["p"], only_stopped=True, children=True)

    assert ids(done) == ["p", "p-1", "p-4", "p-0-0"]
    assert statuses(db) == dict.fromkeys(["p", "p-1", "p-0-0"], "ENQUEUED") | {
        "p-0": "SUCCESS",
        "p-2": "CANCELLED",
        "p-4": "DELAYED",
        "p-5": "CANCELLED",
    }
    assert "('p-2', 'p-5'), at step 3" in warnings()


@pytest.mark.parametrize("has_refunded", [False, True])
def test_a_parent_that_failed_of_a_cancellation_goes_on_unless_it_acted_on_that(
    db, worker, warnings, has_refunded
):
    parent = worker.take("p")
    start_child(db, parent, 0)
    [child] = worker.claim()
    start_child(db, child, 0)
    call(db, "cancel_workflow", "p-0-0")
    fail_of(worker, child, 1, await_child(db, child, 1, "p-0-0"))
    error = await_child(db, parent, 1, "p-0")
    if has_refunded:
        worker.checkpoint(parent, 2, output='"refunded"')
    fail_of(worker, parent, 1, error)
    before = contents(db)

    for options in ({}, {"only_stopped": True, "children": True}):
        assert value(db, "resume_workflow", "p", **options) == "already_finished"
        assert ("Fork it" if has_refunded else '"children"') in warnings()
    with db.transaction(force_rollback=True):
        call(db, "fork_workflow", "p")
        assert value(db, "resume_workflow", "p", children=True) == "already_finished"
    outcome = value(db, "resume_workflow", "p", children=True)

    if has_refunded:
        assert (outcome, contents(db)) == ("already_finished", before)
    else:
        assert (outcome, set(statuses(db).values())) == ("resumed", {"ENQUEUED"})
        assert step_ids(db, "p") == step_ids(db, "p-0") == [0]


def test_a_discarded_message_is_never_delivered_and_keeps_its_key(db, worker):
    def send():
        for key in ("read", "bad", "unread", "next"):
            call(db, "send_message", "w", f'"{key}"', None, key)

    def states():
        return [(row.message, row.state) for row in call(db, "list_workflow_messages", "w")]

    run = worker.take("w")
    send()
    act(db, run, "recv", 0)
    act(db, run, "recv", 2)
    act(db, run, "reject", 2, error=ERROR)
    fail_of(worker, run, 2, ERROR)
    assert [state for _, state in states()] == ["received", "rejected", "unread", "unread"]
    enqueue(db, "other", delay="1 day")
    with refused(db, "has no message"):
        call(db, "discard_message", "other", "bad::w")

    outcomes = [value(db, "discard_message", "w", id) for id in ("read", "bad::w", "unread", "bad")]

    assert outcomes == ["already_received", "discarded", "discarded", "already_discarded"]
    assert call(db, "check_invariants") == []
    call(db, "retry_workflow", "w")
    send()
    assert act(db, *worker.claim(), "recv", 2).detail["output"] == '"next"'
    call(db, "cancel_workflow", "w")
    call(db, "rewind_workflow", "w")
    assert states() == [("bad", "discarded"), ("unread", "discarded")]


def test_a_fork_that_is_not_what_was_asked_for_says_so(db, worker, warnings):
    run = worker.take("w")
    worker.checkpoint(run, output="1")
    for _ in range(2):
        call(db, "fork_workflow", "w", 1, "f", timeout="1 hour")
    assert warnings() == ""

    for start_step, new_id, timeout, naming, sqlstate in [
        (0, "f", "1 hour", '"start_step": 1', "DB001"),
        (1, "f", None, "already a fork", "DB001"),
        (2, "g", None, "whose last step is 0", "22023"),
    ]:
        db.execute("set dbos.strict = on")
        with refused(db, naming, sqlstate):
            call(db, "fork_workflow", "w", start_step, new_id, timeout=timeout)
        db.execute("reset dbos.strict")
        assert value(db, "fork_workflow", "w", start_step, new_id, timeout=timeout) == new_id
        assert naming in warnings()

    worker.finish(run, output="1")
    call(db, "fork_workflows", ["w"], 1)
    assert "Steps count from 0" in warnings()
    call(db, "rewind_workflow", "w", 9)
    assert "past the end" in warnings()


@pytest.mark.parametrize("end", ["ERROR", "SUCCESS", "CANCELLED"])
def test_a_parent_that_acted_on_one_cancellation_gets_no_other_child_back(db, worker, end):
    parent = worker.take("p")
    for step_id in range(2):
        start_child(db, parent, step_id)
    call(db, "cancel_workflows", ["p-0", "p-1"])
    error = await_child(db, parent, 2, "p-0")
    worker.checkpoint(parent, 3, output='"refunded"')
    if end == "ERROR":
        fail_of(worker, parent, 2, error)
    elif end == "SUCCESS":
        worker.finish(parent, output='"refunded"')
    call(db, "cancel_workflow", "p")

    assert ids(call(db, "resume_workflows", ["p"], children=True)) == ["p"]


def test_a_resume_passes_through_a_finished_child_that_was_named_too(db, worker):
    start_child(db, worker.take("p"), 0)
    [child] = worker.claim()
    start_child(db, child, 0)
    worker.finish(child, output="1")
    call(db, "cancel_workflow", "p", children=True)

    done = call(db, "resume_workflows", ["p", "p-0"], only_stopped=True, children=True)

    assert done == [("p", "resumed"), ("p-0", "already_finished"), ("p-0-0", "resumed")]


def test_a_resume_leaves_a_child_that_a_fork_has_replaced(db, worker, warnings):
    start_child(db, worker.take("p"), 0)
    call(db, "cancel_workflow", "p", children=True)
    call(db, "fork_workflow", "p-0", 0, "copy")

    assert ids(call(db, "resume_workflows", ["p"], children=True)) == ["p"]
    assert "('p-0'), which have been forked" in warnings()


@pytest.mark.parametrize("verb", ["resume", "rewind", "fork", "retry"])
def test_each_way_to_run_a_forked_workflow_again_warns(db, worker, warnings, verb):
    parent = worker.take("p")
    start_child(db, parent, 0)
    [child] = worker.claim()
    if verb == "retry":
        worker.finish(child, error=ERROR)
        fail_of(worker, parent, 1, await_child(db, parent, 1, "p-0"))
    call(db, "cancel_workflow", "p-0")
    call(db, "fork_workflow", "p-0", 0, "copy")
    assert warnings() == ""

    call(db, f"{verb}_workflow", "p" if verb == "retry" else "p-0")

    assert "01DC9 workflow 'p-0' has already been forked, as 'copy' (ENQUEUED), so" in warnings()


@pytest.mark.parametrize("end", ["ERROR", "CANCELLED"])
def test_no_hint_runs_a_child_again_that_was_refunded_or_replaced(db, worker, end):
    parent = worker.take("p")
    start_child(db, parent, 0)
    if end == "ERROR":
        worker.finish(*worker.claim(), error=ERROR)
    call(db, "cancel_workflow", "p-0")
    error = await_child(db, parent, 1, "p-0")

    with db.transaction(force_rollback=True):
        worker.checkpoint(parent, 2, output='"refunded"')
        [why] = call(db, "explain_workflow", "p-0")
        assert "Its parent, 'p', saw that and then ran step 2" in why.detail
        assert why.hint == "select * from dbos.explain_steps('p');"

    fail_of(worker, parent, 1, error)
    [why] = call(db, "explain_workflow", "p-0")
    assert why.hint.startswith(("select dbos.retry_workflow(", "select dbos.resume_workflow("))
    if end == "ERROR":
        call(db, "fork_workflow", "p-0", 0, "copy")
        [why] = call(db, "explain_workflow", "p")
        assert rows(db, why.hint) == [("copy", "ENQUEUED")]
