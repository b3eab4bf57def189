"""Composition: one parent of many children, and many parents on few threads."""

import math
from functools import partial

import psycopg

from bench.harness import OFFICIAL, OURS, BenchmarkFailed, Comparison, Engine, Workload

TOTALS = """
    select count(*) filter (where status = 'SUCCESS'), max(completed_at) - min(started_at_epoch_ms)
    from dbos.workflow_status
"""


def run_families(
    engine: Engine, workflow: str, parents: int, children: int, url: str, **options: int
) -> float:
    """Seconds from the first parent's claim until every parent has finished."""
    engine.enqueue(url, workflow, parents, argument=children)
    with psycopg.connect(url, autocommit=True) as db:
        with engine.worker(url, **options) as worker:
            engine.wait_until_drained(db, worker)
        finished, elapsed_ms = db.execute(TOTALS).fetchone()
    if finished != parents * (1 + children):
        raise BenchmarkFailed(f"{engine.module} finished only {finished} workflows")
    return elapsed_ms / 1000


def fan_out(engine: Engine, workflow: str, size: int, url: str, scale: float) -> float:
    children = math.ceil(size * scale)
    return children / run_families(engine, workflow, 1, children, url)


def many_parents(url: str, scale: float) -> float:
    return run_families(OURS, "parent", math.ceil(1000 * scale), 3, url, max_threads=4)


CHILDREN = Workload(
    title="one parent starts and awaits its children",
    unit="children/s",
    contenders={
        "dbos_pg, 10,000 sync": partial(fan_out, OURS, "parent", 10_000),
        "dbos_pg, 1,000 sync": partial(fan_out, OURS, "parent", 1000),
        "dbos_pg, 10,000 async": partial(fan_out, OURS, "parent_async", 10_000),
        "dbos 3.4.0, 1,000": partial(fan_out, OFFICIAL, "parent", 1000),
    },
    comparisons=[
        Comparison(f"dbos_pg, {case}", "dbos 3.4.0, 1,000")
        for case in ("10,000 sync", "1,000 sync", "10,000 async")
    ],
)
PARENTS = Workload(
    title="1,000 parents, each awaiting three children, all finish on four threads",
    unit="seconds",
    contenders={"dbos_pg": many_parents},
    decimals=1,
)
