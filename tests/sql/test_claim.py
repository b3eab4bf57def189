from datetime import timedelta

import pytest

from tests.sql.engine import Worker, call, enqueue, ids, insert, racing, stored, value
from tests.support.clock import set_clock_offset

BOTH_KINDS = [{"name": "job"}, {"name": "task", "is_async": True}]


def test_order_is_priority_then_arrival_even_within_a_transaction(db, worker):
    with db.transaction():
        for workflow_id, priority in [("z", 2**31 - 1), ("y", 2), ("x", 1), ("w", 2), ("v", None)]:
            enqueue(db, workflow_id, priority=priority)
        call(db, "enqueue_workflow", "job", "jobs", workflow_id="u", priority=0)
    assert [worker.claim(1)[0].workflow_id for _ in range(6)] == list("vuxywz")


def test_many_run_in_the_order_given(db, worker):
    args = "{" + ",".join(f'"[{number}]"' for number in range(20)) + "}"
    created = [workflow_id for (workflow_id,) in call(db, "enqueue_many", "job", args, "jobs")]
    runs = worker.claim(7) + worker.claim()
    assert ids(runs) == created
    assert [run.input for run in runs] == [
        f'{{"positionalArgs":[{number}],"namedArgs":{{}}}}' for number in range(20)
    ]


def test_order_holds_across_functions(db, worker):
    both = Worker(db, "both", workflows=[{"name": "job"}, {"name": "mail"}])
    for number, name in enumerate(["unknown", "mail", "job", "job", "unknown", "mail", "job"]):
        enqueue(db, str(number), workflow_name=name)
    assert [ids(both.claim(2)) for _ in range(3)] == [["1", "2"], ["3", "5"], ["6"]]


def test_each_kind_of_slot_is_bounded_and_filled(db, worker):
    both = Worker(db, "both", workflows=BOTH_KINDS)
    for name in ("job", "task"):
        for number in range(4):
            enqueue(db, f"{name}{number}", workflow_name=name)
    assert both.claim(0) == []
    assert ids(both.claim(1, async_slots=2)) == ["job0", "task0", "task1"]
    assert ids(both.claim(0, async_slots=9)) == ["task2", "task3"]


def test_class_and_config_names_must_match(db, worker):
    names = {"class_name": "Shop", "config_name": "eu"}
    enqueue(db, "eu", **names)
    enqueue(db, "us", class_name="Shop", config_name="us")
    assert worker.claim() == []
    assert ids(Worker(db, "eu", workflows=[{"name": "job", **names}]).claim()) == ["eu"]


def test_a_worker_keeps_to_its_queues(db, worker):
    call(db, "register_queue", "mail")
    mailer = Worker(db, "mailer", queues=["mail"])
    worker.release(worker.take("handed-over"))
    enqueue(db, "job")
    enqueue(db, "letter", queue_name="mail")
    assert ids(mailer.claim()) == ["letter"]


def test_a_large_queue_does_not_starve_a_small_one(db, worker):
    call(db, "register_queue", "mail")
    for _ in range(10):
        enqueue(db)
    enqueue(db, "letter", queue_name="mail")
    runs = worker.claim(4)
    assert len(runs) == 4
    assert "letter" in ids(runs)


def test_a_delayed_workflow_waits_for_the_databases_clock(db, worker):
    enqueue(db, "a", delay="1 hour", deduplication_id="key")
    set_clock_offset(db, timedelta(minutes=59))
    assert worker.claim() == []
    assert stored(db, "a").status == "DELAYED"
    set_clock_offset(db, timedelta(minutes=60))
    assert ids(worker.claim()) == ["a"]
    assert stored(db, "a").deduplication_id == "key"


def test_advice_follows_the_polling_interval(db, worker):
    call(db, "register_queue", "jobs", polling_interval="200 ms")
    [advice] = worker.claim(with_advice=True)
    assert advice.workflow_id is None
    assert 0 <= advice.claim_again_in_ms <= 200


def test_racing_claims_take_different_rows_without_waiting(db, worker, rival):
    for workflow_id in "abc":
        enqueue(db, workflow_id)
    with db.transaction():
        assert ids(worker.claim(1)) == ["a"]
        assert ids(rival.claim(1)) == ["b"]
        assert ids(rival.claim()) == ["c"]


def test_a_repeated_claim_gives_the_same_runs_and_no_more(db, worker):
    for workflow_id in "abc":
        enqueue(db, workflow_id)
    first = worker.claim(2, claim_id="c")
    assert worker.claim(2, claim_id="c") == first
    assert stored(db, "a").recovery_attempts == 1
    assert stored(db, "c").status == "ENQUEUED"


def test_a_repeat_that_overtakes_its_claim_takes_no_more(db, other, worker):
    reconnected = Worker(other, worker.id)
    for workflow_id in "ab":
        enqueue(db, workflow_id)
    with racing(db, other) as behind:
        first = worker.claim(1, claim_id="c")
        repeat = behind(reconnected.claim, 1, claim_id="c")
    assert repeat.result() == first


def test_plain_rows_run_like_any_other(db, worker):
    insert(db, "legacy", inputs='{ "namedArgs": null }', class_name="", executor_id="")
    insert(db, "current", inputs="stale", owner_xid="official", recovery_attempts=None)
    db.execute("insert into dbos.workflow_input values ('current', 'fresh')")
    insert(db, "started", status="PENDING", queue_name=None)
    runs = worker.claim()
    assert {run.workflow_id: run.input for run in runs} == {
        "legacy": '{ "namedArgs": null }',
        "current": "fresh",
        "started": None,
    }
    assert [worker.finish(run, output="1") for run in runs] == ["done"] * 3
    row = stored(db, "legacy")
    assert (row.application_name, row.serialization) == ("shop", "portable_json")


def test_drained_means_nothing_unfinished_that_the_worker_could_run(db, worker):
    enqueue(db, workflow_name="unknown")
    run = worker.take("a")
    assert not value(db, "is_drained", worker.id)
    worker.finish(run)
    assert value(db, "is_drained", worker.id)
    enqueue(db, delay="1 day")
    assert not value(db, "is_drained", worker.id)


def test_a_claim_that_finds_nothing_writes_nothing(db, worker):
    with db.transaction():
        worker.claim(with_advice=True)
        assert db.execute("select pg_current_xact_id_if_assigned()").fetchone() == (None,)


@pytest.mark.parametrize("sooner", ["jobs", "mail"])
def test_the_advice_is_for_the_first_to_wake_on_any_queue(db, worker, sooner):
    call(db, "register_queue", "mail")
    db.execute("create or replace function dbos._now_ms() returns bigint return 1000")
    for queue in ("jobs", "mail"):
        wake_at = 1300 if queue == sooner else 1600
        insert(db, queue, status="PENDING", queue_name=queue, wake_at=wake_at)
    [advice] = worker.claim(with_advice=True)
    assert advice.claim_again_in_ms == 300


def test_a_claim_passes_over_a_delayed_workflow_that_is_locked(db, worker, other):
    for workflow_id in ("locked", "free"):
        enqueue(db, workflow_id, delay="1 hour")
    set_clock_offset(db, timedelta(hours=2))
    with other.transaction():
        other.execute("select from dbos.workflow_status where workflow_uuid = 'locked' for update")
        assert ids(worker.claim()) == ["free"]
    assert ids(worker.claim()) == ["locked"]
