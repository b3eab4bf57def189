"""An id that the engine makes up never joins another's workflow."""

import pytest

from tests.schedules.helpers import due_spans, fire_at, move_clock_to
from tests.sql.engine import Worker, call, enqueue, item, racing, refused, rows, stored, value

DAY = "2030-01-01"
TICK = f"sched-hourly-{DAY}T01:00:00+00:00"


def start(db, parent, count=1, **options):
    request = {"workflow_name": "job", "inputs": ["[450]"] * count, "queue_name": "jobs", **options}
    [answer] = call(db, "start_children", [item(parent, step_id=0, request=request)])
    return answer.detail["ids"]


def runs(db):
    query = "select workflow_uuid from dbos.workflow_status where schedule_name = 'hourly'"
    return [run for (run,) in rows(db, query)]


@pytest.fixture
def hourly(db):
    move_clock_to(db, f"{DAY} 00:30")
    call(db, "register_queue", "jobs", application="shop")
    Worker(db, "worker", lease="1 hour")
    call(db, "create_schedule", "hourly", "job", "@hourly")


def test_a_child_passes_over_a_workflow_that_commits_as_it_starts(db, worker, other):
    # A worker would give up on the lock and try again, which is the case with no race.
    db.execute("alter function dbos.start_children reset lock_timeout")
    cases = {
        "plain": ("job", {}),
        "other name": ("unknown", {}),
        "many": ("job", {"count": 3, "many": True}),
        "deduplicated": ("job", {"deduplication_id": "d"}),
        "debounced": ("job", {"debounce_key": "k", "period_ms": 1e6}),
        "long" * 256: ("job", {}),
    }
    for parent in [worker.take(name) for name in cases]:
        name, options = cases[parent.workflow_id]
        taken = value(db, "_child_id", parent.workflow_id, "0")
        with racing(other, db) as behind:
            enqueue(other, taken, workflow_name=name)
            starting = behind(start, db, parent, **options)
        first, *others = starting.result()
        assert first == value(db, "_child_id", taken, "retried")
        assert others == (["many-1", "many-2"] if "many" in options else [])
        query = "select inputs from dbos.workflow_input where workflow_uuid = %s"
        assert rows(db, query, first) == [("[450]",)]
        assert start(db, parent, **options) == [first, *others]


def test_a_child_passes_over_that_of_a_deleted_parent_from_before_the_install(db, worker):
    enqueue(db, "order-0", queue_name="elsewhere", application="shop", args="[0]")
    db.execute("update dbos.workflow_status set arrival = null, parent_workflow_id = 'order'")
    assert start(db, worker.take("order")) == ["order-0-retried"]


def test_a_tick_passes_over_another_workflow_and_still_fires_once(db, hourly):
    enqueue(db, TICK)
    fire_at(db, f"{DAY} 01:30")
    assert runs(db) == [f"{TICK}-retried"]
    for _ in range(2):
        call(db, "backfill_schedule", "hourly", f"{DAY} 00:30Z", f"{DAY} 01:30Z")
        fire_at(db, f"{DAY} 01:31")
        assert runs(db) == [f"{TICK}-retried"]
        call(db, "delete_workflows", [TICK])


def test_a_tick_passes_over_a_workflow_that_commits_as_it_fires(db, hourly, other):
    # A worker would give up on the lock and try again, which is the case with no race.
    db.execute("alter function dbos._fire_ticks reset lock_timeout")
    move_clock_to(db, f"{DAY} 01:30")
    [span] = due_spans(db)
    with racing(other, db) as behind:
        enqueue(other, TICK)
        firing = behind(value, db, "fire_schedule", span)
    assert firing.result()
    assert runs(db) == [f"{TICK}-retried"]


def test_a_backfill_knows_a_run_from_before_runs_named_their_schedule(db, hourly):
    enqueue(db, TICK)
    db.execute("update dbos.workflow_status set arrival = null")
    fire_at(db, f"{DAY} 01:30")
    assert runs(db) == []


def test_a_trigger_passes_over_another_workflow(db, hourly):
    # Takes the first id that the trigger tries, just before it does.
    db.execute("""
        create function public.squat() returns trigger language plpgsql as $$ begin
            if not exists (select from dbos.workflow_status) and new.schedule_name is not null then
                perform dbos.enqueue('job', workflow_id => new.workflow_uuid);
            end if;
            return new;
        end $$;
        create trigger squat before insert on dbos.workflow_status
        for each row execute function public.squat()
    """)
    assert [value(db, "trigger_schedule", "hourly")] == runs(db)
    assert len(rows(db, "select from dbos.workflow_status")) == 2


def test_a_fork_does_not_join_another_workflow(db, worker):
    enqueue(db, "source")
    enqueue(db, "taken")
    with refused(db, "belongs to another workflow", "DB001"):
        call(db, "fork_workflow", "source", new_workflow_id="taken")


def test_debounce_keys_that_spell_the_same_id_do_not_share_a_workflow(db, worker):
    holder = value(db, "debounce_workflow", "job", "a-b", "1 hour", queue_name="jobs")
    assert stored(db, holder).deduplication_id == "job-a-b"
    with refused(db, "is held by", "23505"):
        call(db, "debounce_workflow", "job-a", "b", "1 hour", queue_name="jobs")
