"""Each kind of wake-up, raced against the suspension that it could miss."""

from datetime import timedelta

from psycopg import IsolationLevel

from tests.sql.engine import call, enqueue, ids, item, racing, rows, stored, value, verdicts
from tests.support.clock import set_clock_offset


def act(db, run, act, step_id=0, **fields):
    [answer] = call(db, "perform_steps", [item(run, act=act, name=act, step_id=step_id, **fields)])
    return answer


def suspend(db, run, *waits):
    described = [{"step_id": 0, **wait} for wait in waits]
    assert verdicts(db, "suspend_workflows", item(run, waits=described)) == ["done"]


def inbox(run):
    return {"kind": "message", "id": run.workflow_id, "key": "t"}


def end_of(workflow_id, **more):
    return {"kind": "outcome", "id": workflow_id, **more}


def send(db, run):
    call(db, "send_message", run.workflow_id, "1", "t")


def finish(db, run):
    assert verdicts(db, "finish_workflows", item(run, output="1")) == ["done"]


def woken(worker):
    """A signal that found a row busy is delivered by the claim after."""
    return ids(worker.claim() + worker.claim())


def start_child(worker, parent):
    request = {"workflow_name": "job", "inputs": ["{}"], "queue_name": "jobs"}
    call(worker.db, "start_children", [item(parent, step_id=9, request=request)])
    [child] = worker.claim()
    return child


def wake_ups(worker, round):
    """Gives a fresh waiter, its wait, and what ends that wait, for each kind of wake-up."""

    def by_sql(statement):
        return lambda db, run: db.execute(statement, [run.workflow_id])

    def by_act(name, **fields):
        return lambda db, run: act(db, run, name, key="t", **fields)

    def cancel(db, run):
        call(db, "cancel_workflow", run.workflow_id)

    delete = by_sql("delete from dbos.workflow_status where workflow_uuid = %s")
    update = by_sql("update dbos.workflow_status set status = 'ERROR' where workflow_uuid = %s")
    insert = by_sql(
        "insert into dbos.notifications (destination_uuid, topic, message) values (%s, 't', '1')"
    )
    for name, whose, kind, offset, happen in [
        ("message", "own", "message", None, send),
        ("inserted message", "own", "message", None, insert),
        ("event", "stranger", "event", None, by_act("set_event", value="1")),
        ("stream value", "stranger", "stream", 0, by_act("write_stream", value="1")),
        ("stream closed short of the offset", "stranger", "stream", 5, by_act("close_stream")),
        ("child finished", "child", "outcome", None, finish),
        ("child cancelled", "child", "outcome", None, cancel),
        ("child deleted", "child", "outcome", None, delete),
        ("stranger finished", "stranger", "outcome", None, finish),
        ("stranger deleted", "stranger", "result", None, delete),
        ("stranger updated directly", "stranger", "outcome", None, update),
    ]:
        subject = waiter = worker.take(f"{name}, {round}")
        if whose == "child":
            subject = start_child(worker, waiter)
        elif whose == "stranger":
            subject = worker.take(f"subject of {name}, {round}")
        wait = {"kind": kind, "id": subject.workflow_id, "key": "t", "offset": offset}
        yield waiter, wait, lambda db, happen=happen, subject=subject: happen(db, subject)


def test_a_wake_up_is_kept_whether_it_comes_before_or_after_the_suspension(db, worker):
    for waiter, wait, happen in wake_ups(worker, "before"):
        happen(db)
        assert woken(worker) == []
        suspend(db, waiter, wait)
        assert woken(worker) == [waiter.workflow_id]

    for waiter, wait, happen in wake_ups(worker, "after"):
        suspend(db, waiter, wait)
        assert woken(worker) == []
        happen(db)
        assert woken(worker) == [waiter.workflow_id]
    assert rows(db, "select from dbos.waits union all select from dbos.signals") == []


def test_a_wake_up_is_kept_when_it_overlaps_the_suspension(db, worker, other):
    for waiter, wait, happen in wake_ups(worker, "writer commits last"):
        with other.transaction():
            happen(other)
            suspend(db, waiter, wait)
            assert woken(worker) == []
        assert woken(worker) == [waiter.workflow_id]

    for waiter, wait, happen in wake_ups(worker, "suspension commits last"):
        with other.transaction():
            suspend(other, waiter, wait)
            happen(db)
            assert woken(worker) == []
        assert woken(worker) == [waiter.workflow_id]


def test_a_wake_up_is_kept_while_another_worker_is_looking(db, worker, rival, connect):
    writer = connect()
    for waiter, wait, happen in wake_ups(worker, "looked at"):
        suspend(db, waiter, wait)
        if waiter.workflow_id.startswith(("stranger", "child")):
            assert woken(worker) == []
            db.execute("insert into dbos.signals (waiter_id) values (%s)", [waiter.workflow_id])
        with rival.db.transaction():
            assert rival.claim() == []
            happen(writer)
            assert woken(worker) == []
        assert woken(worker) == [waiter.workflow_id]


def test_an_end_that_waits_behind_the_marking_of_its_row_leaves_a_signal(db, worker, rival):
    waiter, _ = worker.take("waiter"), worker.take("stranger")
    suspend(db, waiter, end_of("stranger"))
    with racing(rival.db, db) as behind:
        assert rival.claim() == []
        cancelling = behind(value, db, "cancel_workflow", "stranger")
    assert cancelling.result() == "cancelled"
    assert woken(worker) == ["waiter"]


def test_an_id_that_is_created_in_the_middle_of_a_look_still_wakes(db, worker, rival):
    # Holds the look between marking what is awaited and reading its status.
    db.execute("""
        alter function dbos._mark_awaited rename to _mark;
        create function dbos._mark_awaited(id text) returns boolean language plpgsql as $$
        declare marked boolean := dbos._mark(id);
        begin perform pg_advisory_xact_lock(1); return marked; end $$""")
    suspend(db, worker.take("waiter"), end_of("reused"))
    with racing(db, rival.db) as behind:
        db.execute("select pg_advisory_xact_lock(1)")
        look = behind(rival.claim, 0)
        enqueue(db, "reused")
    look.result()
    call(db, "cancel_workflow", "reused")
    assert woken(worker) == ["waiter"]


def test_only_a_sender_that_commits_wakes_however_old_its_snapshot(db, worker, other):
    waiter = worker.take("waiter")
    with other.transaction(force_rollback=True):
        send(other, waiter)
        suspend(db, waiter, inbox(waiter))
    call(db, "send_message", "waiter", "1", "another topic")
    assert woken(worker) == []

    # Its snapshot shows the waiter as running, and no wait.
    late = worker.take("late")
    other.isolation_level = IsolationLevel.REPEATABLE_READ
    with other.transaction():
        other.execute("select from dbos.waits")
        suspend(db, late, inbox(late))
        assert woken(worker) == []
        send(other, late)
    assert woken(worker) == ["late"]


def test_a_locked_waiter_wakes_when_it_is_free_and_holds_nobody_up(db, worker, other):
    waiters = [worker.take("locked"), worker.take("free")]
    for waiter in waiters:
        suspend(db, waiter, inbox(waiter))
    assert woken(worker) == []
    with other.transaction():
        other.execute(
            "select from dbos.workflow_status where workflow_uuid = 'locked' for no key update"
        )
        for waiter in waiters:
            send(db, waiter)
        assert woken(worker) == ["free"]
    call(db, "keep_house", "shop")
    assert rows(db, "select from dbos.signals") == []
    assert woken(worker) == ["locked"]


def test_a_wait_for_all_ends_with_the_last_though_two_workers_share_the_news(db, worker, rival):
    waiter, *awaited = [worker.take(name) for name in ("waiter", "a", "b", "c")]
    suspend(db, waiter, *(end_of(run.workflow_id, awaits_all=True) for run in awaited))
    finish(db, awaited[0])
    assert woken(worker) == []
    finish(db, awaited[1])
    with rival.db.transaction():
        assert rival.claim() == []
        finish(db, awaited[2])
        assert woken(worker) == []
    assert woken(worker) == ["waiter"]


def test_the_earliest_time_wakes_and_waking_is_no_attempt(db, worker):
    run = worker.take("waiter")
    hour, day = (
        act(db, run, "sleep", step_id, duration_ms=hours * 3_600_000).detail["wake_at"]
        for step_id, hours in enumerate([1, 24])
    )
    suspend(db, run, {"kind": "sleep", "wake_at": hour}, inbox(run) | {"wake_at": day})
    row = stored(db, "waiter")
    assert (row.status, row.owner_xid, row.executor_id) == ("PENDING", None, None)
    assert worker.write_everything(run) == {"fenced"}
    assert woken(worker) == []

    set_clock_offset(db, timedelta(hours=2))
    [run] = worker.claim()
    assert act(db, run, "sleep", 0, duration_ms=3_600_000).verdict == "done"
    assert act(db, run, "sleep", 1, duration_ms=1).detail["wake_at"] == day
    assert stored(db, "waiter").recovery_attempts == 1
