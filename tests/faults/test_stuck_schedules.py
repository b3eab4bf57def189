"""A schedule or a job of housekeeping that cannot go on holds no schedule up."""

import pytest

import dbos_pg as dbos
from tests.schedules.helpers import advance_to, due_spans, fire_at, hours_fired, move_clock_to
from tests.sql.engine import Worker, call, enqueue, rows, value

DAY = "2030-01-01"


@pytest.fixture(autouse=True)
def schedules(db):
    move_clock_to(db, f"{DAY} 00:30")
    call(db, "register_queue", "jobs", application="shop")
    Worker(db, "worker", lease="1 hour")
    call(db, "create_schedule", "stuck", "job", "0 * * * *")
    call(db, "create_schedule", "free", "job", "10 * * * *")


def fire_together_at(db, time):
    move_clock_to(db, time)
    return value(db, "fire_schedules", due_spans(db))


def test_locked_schedules_take_no_turn_from_others(db, connect):
    for number in range(1, 101):
        call(db, "create_schedule", str(number), "job", "@hourly")
    fire_at(db, f"{DAY} 00:31")
    fire_at(db, f"{DAY} 00:32")
    other = connect()
    with other.transaction():
        other.execute("select dbos.update_schedule(n::text) from generate_series(1, 100) n")
        fire_at(db, f"{DAY} 01:30")
        assert hours_fired(db, "free") == [1]
    fire_at(db, f"{DAY} 01:31")
    assert hours_fired(db, "100") == [1]


def test_a_tick_does_not_wait_for_a_transaction_that_has_its_id(db, connect):
    db.execute("set statement_timeout = '20s'")
    other = connect()
    with other.transaction(force_rollback=True):
        enqueue(other, f"sched-stuck-{DAY}T01:00:00+00:00")
        assert fire_together_at(db, f"{DAY} 01:30") == 1
        assert hours_fired(db, "free") == [1]
    fire_at(db, f"{DAY} 01:31")
    assert hours_fired(db, "stuck") == [1]


@pytest.mark.parametrize("code", ["check_violation", "program_limit_exceeded", "raise_exception"])
def test_a_run_that_cannot_be_stored_is_an_error_of_its_schedule_alone(db, code):
    db.execute(f"""
        create function public.refuse() returns trigger language plpgsql as $$
        begin raise {code} using message = 'refused'; end $$;
        create trigger refuse before insert on dbos.workflow_status
        for each row when (new.schedule_name = 'stuck') execute function public.refuse()
    """)
    fire_together_at(db, f"{DAY} 01:30")
    assert hours_fired(db, "free") == [1]
    assert rows(db, "select error from dbos.schedules where name = 'stuck'") == [("refused",)]
    db.execute("drop trigger refuse on dbos.workflow_status")
    fire_at(db, f"{DAY} 01:31")
    assert hours_fired(db, "stuck") == [1]


def test_a_slice_of_a_backfill_fires_once_though_its_runs_are_deleted(db):
    call(db, "backfill_schedule", "stuck", "2029-12-01 00:30Z", "2029-12-01 01:30Z")
    [span] = [span for span in due_spans(db) if span["backfill_id"]]
    assert value(db, "fire_schedule", span)
    call(db, "delete_workflow", "sched-stuck-2029-12-01T01:00:00+00:00")
    value(db, "fire_schedule", span)
    assert hours_fired(db, "stuck") == []


def test_a_foreign_key_that_stops_retention_stops_nothing_else(db):
    call(db, "cancel_workflow", enqueue(db, "paid"))
    db.execute("""
        create table public.orders (workflow_id text references dbos.workflow_status);
        insert into public.orders values ('paid')
    """)
    call(db, "set_retention", "1 minute")
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    fire_at(db, f"{DAY} 01:30")
    assert hours_fired(db, "free") == [1]
    assert any("retention" in warning and "orders" in warning for warning in warnings)


def test_a_context_that_python_would_not_read_stops_no_schedule(db, database_url):
    call(db, "update_schedule", "stuck", context="9" * 5000)
    with dbos.DBOS("shop", database_url):
        advance_to(db, f"{DAY} 00:31")
        advance_to(db, f"{DAY} 01:30")
    assert hours_fired(db, "free") == hours_fired(db, "stuck") == [1]
