"""Each reason, whether it counts as a problem, and that its hint helps."""

import shlex
from datetime import timedelta

import pytest

from tests.inspect.names import APP, ID, JOB, KEY, OTHER, QUEUE, enqueue, suspend, take
from tests.sql.engine import Worker, age_lease, call, ids, insert, item, refused, rows, stored
from tests.support.clock import set_clock_offset


def why(db, reason, workflow_id=ID, *, is_problem=False):
    [found] = call(db, "explain_workflow", workflow_id)
    assert found.reason == reason
    problems = [row.problem for row in rows(db, "select * from dbos.problems")]
    assert problems == ([reason] if is_problem else [])
    return found


def assert_helps(worker, found, filling="", workflow_id=ID):
    assert worker.claim() == []
    worker.db.execute(found.hint.replace("...", filling))
    call(worker.db, "keep_house", APP)
    assert ids(worker.claim()) == [workflow_id]


def test_an_unknown_id_is_refused(db):
    with refused(db, "nobody", "DB002"):
        call(db, "explain_workflow", "nobody")


def test_a_healthy_workflow_from_queue_to_end(db, worker):
    enqueue(db, OTHER)
    enqueue(db)
    assert "behind 1 " in why(db, "queued").detail
    _, run = worker.claim()
    assert "no step yet" in why(db, "running").detail
    worker.checkpoint(run, output="1")
    assert "last recorded step is 0" in why(db, "running").detail
    worker.release(run)
    db.execute(why(db, "ready").hint)
    worker.finish(*worker.claim(), output="1")
    assert why(db, "succeeded").hint is None


def test_failed_cancelled_and_parked(db, worker):
    worker.finish(take(worker), error="{}")
    assert_helps(worker, why(db, "failed"))
    call(db, "cancel_workflow", ID)
    assert_helps(worker, why(db, "cancelled"))
    call(db, "_park", ID, KEY)
    found = why(db, "parked", is_problem=True)
    assert KEY in found.detail
    assert_helps(worker, found)


def test_unknown_queue(db, worker):
    insert(db, ID, name=JOB, queue_name=OTHER, application_name=APP)
    assert_helps(worker, why(db, "unknown_queue", is_problem=True))


def test_paused_queue(db, worker):
    call(db, "pause_queue", QUEUE)
    enqueue(db)
    assert_helps(worker, why(db, "paused_queue", is_problem=True))


def test_foreign_queue(db, worker):
    call(db, "register_queue", "theirs", application="them")
    call(db, "register_queue", "ours", application=APP)
    insert(db, ID, name=JOB, queue_name="theirs", application_name=APP)
    assert_helps(worker, why(db, "foreign_queue", is_problem=True), "ours")


def test_no_partition_key(db, worker):
    enqueue(db)
    call(db, "update_queue", QUEUE, partition_concurrency=1)
    assert_helps(worker, why(db, "no_partition_key", is_problem=True), "key")


def test_no_worker_for_name_or_application(db, worker):
    enqueue(db, workflow_name="typo")
    found = why(db, "no_worker_for_name", is_problem=True)
    [(application,)] = rows(db, "select quote_literal(%s::text)", APP)
    assert f"of application {application} has" in found.detail
    assert [row.name for row in rows(db, found.hint)] == [JOB]
    age_lease(db, worker, "2 hours")
    why(db, "no_worker_for_application", is_problem=True)


def test_no_worker_for_its_version(db, worker):
    enqueue(db, version=OTHER)
    assert_helps(worker, why(db, "no_worker_for_version", is_problem=True))


def test_no_worker_for_the_latest_version(db, worker):
    Worker(db, "newer", APP, [{"name": JOB}], version=OTHER)
    call(db, "retire_worker", "newer")
    enqueue(db)
    assert_helps(worker, why(db, "no_worker_for_version", is_problem=True))


def test_no_worker_for_queue_gives_a_flag_that_a_shell_reads_whole(db, worker):
    call(db, "retire_worker", worker.id)
    Worker(db, "picky", APP, [{"name": JOB}], queues=["another"])
    enqueue(db)
    hint = why(db, "no_worker_for_queue", is_problem=True).hint
    assert shlex.split(hint)[-1] == f"--queue={QUEUE}"


@pytest.mark.parametrize(
    ("limit", "others"),
    [
        ("concurrency", {}),
        ("worker_concurrency", {}),
        ("rate_limit", {"rate_period": "1 hour"}),
        ("partition_concurrency", {}),
        ("partition_worker_concurrency", {}),
        ("partition_rate_limit", {"partition_rate_period": "1 hour"}),
        ("worker_concurrency", {"concurrency": 3}),
        ("partition_concurrency", {"concurrency": 3}),
        ("partition_worker_concurrency", {"partition_concurrency": 3, "worker_concurrency": 3}),
    ],
)
def test_each_limit(db, worker, limit, others):
    call(db, "update_queue", QUEUE, **{limit: 2}, **others)
    options = {"partition_key": KEY} if "partition" in limit else {}
    take(worker, "first", **options)
    take(worker, "second", **options)
    enqueue(db, **options)
    found = why(db, limit)
    assert "rate" in limit or ("'first'" in found.detail and "'second'" in found.detail)
    assert_helps(worker, found)


def test_equal_limits_are_raised_together(db, worker):
    call(db, "update_queue", QUEUE, concurrency=1, worker_concurrency=1)
    take(worker, OTHER)
    enqueue(db)
    found = call(db, "explain_workflow", ID)
    assert [row.reason for row in found] == ["concurrency", "worker_concurrency"]
    assert_helps(worker, found[1])


def test_delayed(db, worker):
    enqueue(db, delay="1 day")
    assert_helps(worker, why(db, "delayed"))


def test_deadline_passed(db, worker):
    take(worker, timeout="1 second")
    set_clock_offset(db, timedelta(seconds=2))
    db.execute(call(db, "explain_workflow", ID)[0].hint)
    assert stored(db, ID).status == "CANCELLED"


def test_sleeping(db, worker):
    db.execute("set timezone = 'UTC'")
    suspend(db, take(worker), kind="sleep", wake_at=4102444800000)
    assert why(db, "sleeping").detail == "It sleeps until 2100-01-01 00:00:00 UTC."


@pytest.mark.parametrize("topic", [KEY, "__null__topic__"])
def test_waiting_for_message(db, worker, topic):
    suspend(db, take(worker), kind="message", id=ID, key=topic)
    assert_helps(worker, why(db, "waiting_for_message"))


def test_waiting_for_message_names_a_few_other_topics_with_unread_ones(db, worker):
    def detail_after(*topics):
        for topic in topics:
            call(db, "send_message", ID, "1", topic)
        return why(db, "waiting_for_message").detail

    suspend(db, take(worker), kind="message", id=ID, key="paid")
    assert detail_after() == "It waits for a message on topic 'paid'."
    assert detail_after(None, None).endswith("'paid'. It has unread messages with no topic.")
    assert "on topic 'Paid'" in detail_after("Paid")
    crowded = detail_after(*"abcdefg")
    assert (crowded.count(", "), crowded.endswith("and on more.")) == (5, True)


@pytest.mark.parametrize(
    ("reason", "wait"),
    [
        ("waiting_for_event", {"kind": "event", "key": KEY}),
        ("waiting_for_stream", {"kind": "stream", "key": KEY, "offset": 0}),
        ("waiting_for_workflow", {"kind": "outcome"}),
    ],
)
def test_waiting_for_another_workflow_points_at_it(db, worker, reason, wait):
    enqueue(db, OTHER, delay="1 day")
    suspend(db, take(worker), id=OTHER, **wait)
    assert [row.reason for row in rows(db, why(db, reason).hint)] == ["delayed"]


@pytest.mark.parametrize(
    ("error", "shown"),
    [('{"name":"Down","message":"a\\u0000"}', "Down: a\ufffd"), ("gASV", "not shown")],
)
def test_backing_off(db, worker, error, shown):
    run = take(worker)
    worker.fail(run, error=error, retry_in_ms=3_600_000)
    assert [row.reason for row in call(db, "explain_workflow", ID)] == ["running", "backing_off"]
    suspend(db, run, kind="retry", wake_at=4102444800000)
    assert why(db, "backing_off").detail.endswith(shown)


def test_dead_owner(db, worker):
    take(worker)
    age_lease(db, worker, "2 hours")
    db.execute(why(db, "dead_owner", is_problem=True).hint)
    assert stored(db, ID).owner_xid is None


def test_unknown_owner(db, worker):
    mine = {"application_name": APP, "application_version": worker.version}
    insert(db, ID, status="PENDING", name=JOB, queue_name=None, executor_id=OTHER, **mine)
    assert_helps(worker, why(db, "unknown_owner", is_problem=True))


@pytest.mark.parametrize("limit", ["concurrency", "partition_concurrency"])
def test_parent_holds_slot(db, worker, limit):
    call(db, "update_queue", QUEUE, **{limit: 1})
    options = {"partition_key": KEY} if "partition" in limit else {}
    parent = take(worker, OTHER, **options)
    enqueue(db, **options)
    suspend(db, parent, kind="outcome", id=ID)
    for either in (ID, OTHER):
        assert call(db, "explain_workflow", either)[0].reason == "parent_holds_slot"
    [found] = rows(db, "select * from dbos.problems")
    assert (found.problem, found.subject) == ("parent_holds_slot", OTHER)
    assert_helps(worker, found)


def test_a_waiting_parent_is_no_problem_while_another_slot_will_come_free(db, worker):
    call(db, "update_queue", QUEUE, concurrency=2)
    take(worker, "busy")
    parent = take(worker, OTHER)
    enqueue(db)
    suspend(db, parent, kind="outcome", id=ID)
    assert rows(db, "select * from dbos.problems") == []


def test_a_resume_hint_is_harmless_twice_and_takes_cancelled_children_along(db, worker):
    request = {"workflow_name": JOB, "inputs": ["{}"], "queue_name": QUEUE}
    call(db, "start_children", [item(take(worker), step_id=0, request=request)])
    call(db, "cancel_workflow", ID, True)
    hint = why(db, "cancelled").hint
    db.execute(hint)
    assert len(worker.claim()) == 2
    assert rows(db, hint) == [("not_stopped",)]


def test_a_parent_that_lost_its_child_is_resumed_with_it(db, worker):
    parent = take(worker)
    request = {"workflow_name": JOB, "inputs": ["{}"], "queue_name": QUEUE}
    call(db, "start_children", [item(parent, step_id=0, request=request)])
    call(db, "cancel_workflow", f"{ID}-0")
    awaiting = item(parent, act="await", name="DBOS.getResult", step_id=1, child_id=f"{ID}-0")
    call(db, "perform_steps", [awaiting])
    worker.finish(parent, error="{}")
    hint = why(db, "failed").hint
    db.execute(hint)
    assert len(worker.claim()) == 2
    assert rows(db, hint) == []


def test_a_rejected_message_is_discarded_before_the_retry(db, worker):
    run = take(worker)
    call(db, "send_message", ID, "1")
    for act in ({"act": "recv"}, {"act": "reject", "error": "{}"}):
        call(db, "perform_steps", [item(run, name="DBOS.recv", step_id=0, **act)])
    worker.finish(run, error="{}")
    assert_helps(worker, why(db, "failed"))
    assert [row.state for row in call(db, "list_workflow_messages", ID)] == ["discarded"]


def test_steps_after_a_failure_and_forks_speak_against_a_retry(db, worker):
    run, warnings = take(worker), []
    worker.checkpoint(run, output="1")
    worker.checkpoint(run, 1, error="{}")
    call(db, "checkpoint_steps", [item(run, step_id=2, name="refund\n; select 1/0", output="1")])
    worker.finish(run, error="{}", failed_step_id=1, aftermath_step_id=2)
    found = why(db, "failed")
    assert "step 2, 'refund" in found.hint
    [(fork,)] = rows(db, found.hint.replace("...", "0"))

    found = why(db, "failed")
    assert f"already been forked, as '{fork}' (ENQUEUED)" in found.detail
    assert ids(rows(db, found.hint)) == [fork]
    call(db, "delete_workflow", fork)
    assert "already been forked" in why(db, "failed").detail

    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    call(db, "retry_workflow", ID)
    assert ["been forked" in warnings[0], "step 2, 'refund" in warnings[1]] == [True, True]


@pytest.mark.parametrize(("limit", "quiet", "loud"), [(None, 59, 61), (30, 14, 16), (6, 4, 5.5)])
def test_an_unread_message_on_another_topic_becomes_a_problem(db, worker, limit, quiet, loud):
    def problems_after(minutes):
        # Both ends move, so that the real clock's pace does not count.
        db.execute(
            """update dbos.notifications
            set created_at_epoch_ms = dbos._now_ms() - %(ms)s""",
            {"ms": int(minutes * 60_000)},
        )
        if limit:
            left = int((limit - minutes) * 60_000)
            db.execute("update dbos.waits set until_at = dbos._now_ms() + %s", [left])
        return rows(db, "select * from dbos.problems")

    suspend(db, take(worker), kind="message", id=ID, key="approved")
    call(db, "send_message", ID, "1", "approval")
    assert problems_after(quiet) == []
    [found] = problems_after(loud)
    assert found[:3] == ("unread_messages", ID, 1)
    assert "topic 'approved', while one on topic 'approval' has been unread" in found.detail
    assert [row.topic for row in rows(db, found.hint)] == ["approval"]
    assert call(db, "explain_workflow", ID)[-1].reason == "unread_messages"
    call(db, "cancel_workflow", ID)
    assert rows(db, "select * from dbos.problems") == []
