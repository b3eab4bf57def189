"""Ends at chosen times, and housekeeping that counts them without waiting for the clock."""

from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from tests.sql.engine import call, rows
from tests.support.clock import set_clock_offset


def advance(db, **duration):
    [(offset_ms,)] = rows(db, "select dbos._clock_offset_ms()")
    set_clock_offset(db, timedelta(milliseconds=offset_ms) + timedelta(**duration))


def keep_house(db):
    passes = 1
    while call(db, "keep_house", "shop")[0].again_in_ms == 0:
        passes += 1
    return passes


def count_ends(db):
    advance(db, seconds=6)
    return keep_house(db)


def add_ends(db, name, amount=1, *, status="SUCCESS", wait_ms=0, run_ms=0):
    """Workflows that end now. The durations are SQL, in which `n` counts from 1."""
    db.execute(
        f"""
        insert into dbos.workflow_status (
            workflow_uuid, name, status, queue_name, created_at, started_at_epoch_ms, completed_at
        )
        select gen_random_uuid(), %s, %s, 'jobs', now - ({run_ms}) - ({wait_ms}), now - ({run_ms}),
            now
        from dbos._now_ms() as now, generate_series(1::bigint, %s) as n
        """,
        [name, status, amount],
    )


def timings(db, period="1 hour"):
    return {row.name: row for row in call(db, "list_timings", period)}


def totals(db):
    listed = rows(db, "select * from dbos.timing_totals where succeeded + failed + cancelled > 0")
    return {row.name: (row.succeeded, row.failed, row.cancelled) for row in listed}


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
