"""Throughput: one worker process empties a queue that was filled before it started."""

import math
from functools import partial

import psycopg

from bench.harness import ABSURD, OFFICIAL, OURS, PGQUEUER, RELEASED, Comparison, Engine, Workload


def time_drain(
    engine: Engine, url: str, workflow: str, count: int, steps: int, **options: float
) -> float:
    """Seconds from the first claim to the last finish, which leaves start-up out."""
    engine.enqueue(url, workflow, count, argument=steps)
    with psycopg.connect(url, autocommit=True) as db:
        # Or the worker might pay for writing out what the enqueue left in memory.
        db.execute("checkpoint")
        with engine.worker(url, **options) as worker:
            engine.wait_until_drained(db, worker)
        return engine.audit(db, count, count * steps)


def drain(engine: Engine, workflow: str, steps: int, size: int, url: str, scale: float) -> float:
    count = math.ceil(size * scale)
    return count / time_drain(engine, url, workflow, count, steps)


def long(
    engine: Engine, workflow: str, size: int, url: str, scale: float, **options: float
) -> float:
    steps = math.ceil(size * scale)
    return time_drain(engine, url, workflow, 1, steps, **options) / steps * 1000


# The sizes differ so that each contender works for a second or two.
DRAIN = Workload(
    title="pre-enqueued workflows of three no-op steps, through one worker process",
    unit="workflows/s",
    contenders={
        "dbos_pg async": partial(drain, OURS, "three_steps_async", 3, 6000),
        "dbos_pg sync": partial(drain, OURS, "three_steps", 3, 3000),
        "released async": partial(drain, RELEASED, "three_steps_async", 3, 6000),
        "released sync": partial(drain, RELEASED, "three_steps", 3, 3000),
        "dbos 3.4.0": partial(drain, OFFICIAL, "three_steps", 3, 150),
        "Absurd 0.5.1": partial(drain, ABSURD, "three_steps", 3, 800),
    },
    comparisons=[
        Comparison("dbos_pg async", "released async", at_least=1.8),
        Comparison("dbos_pg sync", "released sync", at_least=1.5),
        Comparison("dbos_pg async", "dbos 3.4.0", at_least=45, plotted_as="Drain, 3 async steps"),
        Comparison("dbos_pg sync", "dbos 3.4.0", at_least=20, plotted_as="Drain, 3 sync steps"),
        Comparison("dbos_pg async", "Absurd 0.5.1", plotted_as="Drain, 3 async steps"),
        Comparison("dbos_pg sync", "Absurd 0.5.1", plotted_as="Drain, 3 sync steps"),
    ],
)
DRAIN_EMPTY = Workload(
    title="pre-enqueued workflows of no steps, through one worker process",
    unit="workflows/s",
    contenders={
        "dbos_pg": partial(drain, OURS, "empty", 0, 12_000),
        "released": partial(drain, RELEASED, "empty", 0, 12_000),
        "pgqueuer 1.6": partial(drain, PGQUEUER, "empty", 0, 15_000),
        "dbos 3.4.0": partial(drain, OFFICIAL, "empty", 0, 800),
    },
    comparisons=[
        Comparison("dbos_pg", "pgqueuer 1.6", at_least=1.3, plotted_as="Drain, no steps"),
        Comparison("dbos_pg", "released"),
        Comparison("dbos_pg", "dbos 3.4.0", plotted_as="Drain, no steps"),
    ],
)
LONG = Workload(
    title="one workflow takes its steps in a row",
    unit="ms a step",
    contenders={
        "dbos_pg async": partial(long, OURS, "count_up_async", 1000),
        "dbos_pg sync": partial(long, OURS, "count_up", 1000),
        # Further clients would only poll.
        "Absurd 0.5.1": partial(long, ABSURD, "count_up", 1000, clients=1),
        "dbos 3.4.0": partial(long, OFFICIAL, "count_up", 500),
    },
    comparisons=[
        Comparison("dbos_pg async", "Absurd 0.5.1", at_most=0.4, plotted_as="1,000 async steps"),
        Comparison("dbos_pg sync", "Absurd 0.5.1", at_most=0.5, plotted_as="1,000 sync steps"),
        Comparison("dbos_pg sync", "dbos 3.4.0"),
    ],
    decimals=2,
)
