"""Short ways to limit the queue `jobs`, fill it, and let time pass."""

from datetime import timedelta

from tests.sql.engine import call, enqueue, item, verdicts
from tests.support.clock import set_clock_offset


def limit(db, **settings):
    call(db, "update_queue", "jobs", **settings)


def fill(db, names):
    for name in names.split():
        enqueue(db, name)


def fill_partitions(db, names):
    """The first letter of each name is its partition."""
    for name in names.split():
        enqueue(db, name, partition_key=name[0])


def at_minute(db, minutes):
    set_clock_offset(db, timedelta(minutes=minutes))


def suspend(db, run):
    """Unload a run until `wake`."""
    inbox = {"step_id": 0, "kind": "message", "id": run.workflow_id, "key": "wake"}
    assert verdicts(db, "suspend_workflows", item(run, waits=[inbox])) == ["done"]


def wake(db, run):
    call(db, "send_message", run.workflow_id, "1", "wake")
