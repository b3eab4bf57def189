"""Every table empties once what its rows are about is gone."""

from datetime import timedelta

import pytest

from tests.sql.engine import call, enqueue, item, rows, verdicts
from tests.sql.test_suspension import inbox, send, suspend
from tests.support.clock import set_clock_offset
from tests.ui.timings_helpers import count_ends, keep_house

# These are about the installation or its applications, which nothing deletes.
PERMANENT = {
    "application_versions",
    "audit_retention",
    "dbos_migrations",
    "dbos_pg_migrations",
    "event_dispatch_kv",
    "failure_cause_sweep",
    "result_readers",
    "serializations",
    "server_epoch",
    "sql_workflows",
    "timing_progress",
    "timing_series",
    "worker_roles",
    "workflow_types",
}

OURS = """
    select dbos.delete_workflows(array_agg(workflow_id)) from dbos.workflows;
    select dbos.delete_queue('jobs');
    select dbos.delete_schedule('daily');
"""
OFFICIAL = """
    delete from dbos.workflow_input;
    delete from dbos.workflow_output;
    delete from dbos.operation_outputs;
    delete from dbos.workflow_status;
    delete from dbos.queues;
    delete from dbos.workflow_schedules;
"""


def tables(db):
    return {
        name for (name,) in rows(db, "select tablename from pg_tables where schemaname = 'dbos'")
    }


def filled(db):
    return {name for name in tables(db) if rows(db, f"select from dbos.{name} limit 1")}


def cascading(db):
    """The tables whose every row goes with a row of another."""
    query = """select relname from pg_constraint
        join pg_class on pg_class.oid = conrelid
        join pg_attribute on attrelid = conrelid and attnum = conkey[1]
        where connamespace = 'dbos'::regnamespace and confdeltype = 'c' and attnotnull
            and confrelid::regclass::text <> all(%s)"""
    return {name for (name,) in rows(db, query, [f"dbos.{name}" for name in PERMANENT])}


def fill(db, worker, other):
    worker.finish(worker.take("counted"), output="1")
    count_ends(db)
    call(db, "delete_workflow", call(db, "cancel_workflows", [enqueue(db)])[0].workflow_id)
    call(db, "set_retention", "1000 days")
    call(db, "create_schedule", "daily", "job", "@daily")
    call(db, "backfill_schedule", "daily", "2020-01-01", "2020-02-01")
    call(db, "update_queue", "jobs", partition_concurrency=9, rate_limit=9, rate_period="1 hour")
    for name in ("finished", "waiter"):
        enqueue(db, name, partition_key=name)
    finished, waiter = worker.claim(2)
    worker.checkpoint(finished)
    assert verdicts(db, "finish_workflows", item(finished, output="1")) == ["done"]
    suspend(db, waiter, inbox(waiter))
    with other.transaction():
        other.execute("select from dbos.workflow_status for no key update")
        worker.claim()
    send(db, waiter)
    call(db, "start_bulk_action", "retry", ["finished"])


@pytest.mark.parametrize("deletes", [OURS, OFFICIAL], ids=["ours", "official"])
def test_every_table_empties(db, worker, other, deletes):
    fill(db, worker, other)
    # A new table needs a cascading foreign key, or else rows from `fill`.
    assert tables(db) - PERMANENT - cascading(db) - filled(db) == set()

    db.execute(deletes)
    call(db, "set_retention", None)
    call(db, "retire_worker", worker.id)
    # Deleting a queue refunds none of its rate.
    set_clock_offset(db, timedelta(hours=2))
    keep_house(db)
    records = {"audit_entries", "bulk_items", "bulk_runs", "timing_snapshots"}
    assert filled(db) - PERMANENT == records
    set_clock_offset(db, timedelta(days=401))
    call(db, "keep_house", "shop")
    assert filled(db) - PERMANENT == set()
