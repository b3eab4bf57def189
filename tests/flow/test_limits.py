"""Concurrency and rate limits, with the test playing the workers."""

from tests.flow.helpers import at_minute, fill, fill_partitions, limit, suspend, wake
from tests.sql.engine import call, enqueue, ids, refused


def test_an_uncommitted_claim_holds_its_slot_against_a_more_urgent_row(db, other, worker, rival):
    limit(db, concurrency=1)
    enqueue(db, "routine", priority=9)
    with db.transaction():
        [run] = worker.claim()
        enqueue(other, "urgent", priority=1)
        assert rival.claim() == []
    assert rival.claim() == []
    worker.finish(run)
    assert ids(rival.claim()) == ["urgent"]


def test_a_claim_that_cannot_see_later_commits_is_refused(db, worker):
    limit(db, concurrency=1)
    enqueue(db)
    with refused(db, "read committed", "25000"), db.transaction():
        db.execute("set transaction isolation level repeatable read")
        worker.claim()


def test_an_unloaded_workflow_keeps_its_slot_and_its_partition(db, worker, rival):
    limit(db, concurrency=2, partition_concurrency=1)
    fill_partitions(db, "a1 a2")
    [first] = worker.claim()
    suspend(db, first)
    assert rival.claim() == []
    fill_partitions(db, "b1 c1")
    assert ids(rival.claim()) == ["b1"]
    wake(db, first)
    [woken] = rival.claim()
    assert woken.workflow_id == "a1"
    rival.finish(woken)
    assert ids(worker.claim()) == ["c1"]


def test_waking_waits_for_room_under_worker_concurrency(db, worker, rival):
    limit(db, worker_concurrency=1)
    fill(db, "a b c")
    [a] = worker.claim()
    suspend(db, a)
    [b] = worker.claim()
    suspend(db, b)
    [c] = worker.claim()
    wake(db, a)
    wake(db, b)
    assert worker.claim() == []
    [first] = rival.claim()
    worker.finish(c)
    [second] = worker.claim()
    assert sorted(ids([first, second])) == ["a", "b"]


def test_waking_waits_for_room_in_the_workers_share_of_a_partition(db, worker, rival):
    limit(db, partition_worker_concurrency=1)
    fill_partitions(db, "a1 a2 b1")
    first, last = worker.claim()
    suspend(db, first)
    suspend(db, last)
    assert ids(worker.claim()) == ["a2"]
    wake(db, first)
    wake(db, last)
    assert ids(worker.claim()) == ["b1"]
    assert ids(rival.claim()) == ["a1"]


def test_a_rate_window_slides_refunds_nothing_and_charges_nothing_for_waking(db, worker, rival):
    limit(db, rate_limit=3, rate_period="60 min")
    fill(db, "a b c d e f g")
    a, b = worker.claim(2)
    at_minute(db, 30)
    [c] = rival.claim()
    worker.finish(a)
    call(db, "cancel_workflow", "b")
    call(db, "delete_workflow", b.workflow_id)
    suspend(db, c)
    at_minute(db, 59)
    call(db, "keep_house", "shop")
    wake(db, c)
    assert ids(worker.claim()) == ["c"]
    at_minute(db, 61)
    call(db, "keep_house", "shop")
    assert ids(worker.claim()) == ["d", "e"]
    at_minute(db, 91)
    assert ids(rival.claim()) == ["f"]


def test_partition_rates_apply_on_top_of_the_queues(db, worker, rival):
    limit(
        db, rate_limit=3, rate_period="10 min", partition_rate_limit=2, partition_rate_period="1 h"
    )
    fill_partitions(db, "a1 a2 a3 b1 b2 b3")
    assert ids(worker.claim()) == ["a1", "a2", "b1"]
    assert rival.claim() == []
    at_minute(db, 11)
    assert ids(rival.claim()) == ["b2"]
    at_minute(db, 61)
    assert ids(rival.claim()) == ["a3", "b3"]


def test_partitions_take_turns_and_each_keeps_its_order(db, other, worker):
    limit(db, concurrency=1, partition_concurrency=1)
    fill_partitions(db, "a1 a2 a3 b1 b2 c1")
    started = []
    while runs := worker.claim():
        started += ids(runs)
        worker.finish(*runs)
    assert started == ["a1", "b1", "c1", "a2", "b2", "a3"]

    fill_partitions(db, "d1 d2")
    with other.transaction():
        call(other, "update_workflow_attributes", "d1", {"is": "locked"})
        assert worker.claim() == []
    assert ids(worker.claim()) == ["d1"]


def test_whatever_frees_a_shared_slot_wakes_the_workers(db, other, worker):
    def wakes_workers(action, *args):
        db.execute("notify marker")
        heard()
        action(*args)
        db.execute("notify marker")
        return "dbos_pg_work" in heard()

    def heard():
        channels = []
        while "marker" not in channels:
            channels += [note.channel for note in other.notifies(timeout=30, stop_after=1)]
        return channels

    other.execute("listen marker; listen dbos_pg_work")
    call(other, "want_wakeups", "dbos_pg_work")
    assert not wakes_workers(worker.finish, worker.take("unlimited"))
    limit(db, concurrency=1)
    ways = {
        "finish": worker.finish,
        "cancel": lambda run: call(db, "cancel_workflow", run.workflow_id),
        "park": lambda run: worker.release(run, "parked", reason="stuck"),
    }
    assert [way for way in ways if not wakes_workers(ways[way], worker.take(way))] == []
