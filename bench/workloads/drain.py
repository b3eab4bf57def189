"""Throughput: one worker process empties a queue that was filled before it started."""

import math
from functools import partial

import psycopg

from bench.harness import OFFICIAL, OURS, BenchmarkFailed, Engine, Workload, wait_for

STEPS = 3

# Both engines keep their state in the same tables, so the same queries judge them.
IS_DRAINED = """
    select not exists (select from dbos.workflow_status where status = 'ENQUEUED')
        and not exists (select from dbos.workflow_status where status = 'PENDING')
"""
TOTALS = """
    select
        count(*) filter (where status = 'SUCCESS'),
        (select count(*) from dbos.operation_outputs where output is not null and error is null),
        max(completed_at) - min(started_at_epoch_ms)
    from dbos.workflow_status
"""


def drain(engine: Engine, workflow: str, size: int, url: str, scale: float) -> float:
    """Workflows a second from the first claim to the last finish, which leaves start-up out."""
    count = math.ceil(size * scale)
    engine.enqueue(url, workflow, count)
    with psycopg.connect(url, autocommit=True) as db:
        # Or the worker might pay for writing out what the enqueue left in memory.
        db.execute("checkpoint")
        with engine.worker(url) as worker:
            wait_for(lambda: db.execute(IS_DRAINED).fetchone()[0], worker, every=0.25)
        finished, steps, elapsed_ms = db.execute(TOTALS).fetchone()

    if (finished, steps) != (count, count * STEPS):
        raise BenchmarkFailed(
            f"{engine.module} finished {finished} of {count} workflows"
            f" and recorded {steps} of {count * STEPS} steps"
        )
    return count / (elapsed_ms / 1000)


# The sizes differ so that each contender works for a few seconds.
DRAIN = Workload(
    title="pre-enqueued workflows of three no-op steps, through one worker process",
    unit="workflows/s",
    contenders={
        "dbos_pg, async bodies": partial(drain, OURS, "three_steps_async", 6000),
        "dbos_pg, sync bodies": partial(drain, OURS, "three_steps", 3000),
        "dbos 3.4.0": partial(drain, OFFICIAL, "three_steps", 200),
    },
    baseline="dbos 3.4.0",
)
