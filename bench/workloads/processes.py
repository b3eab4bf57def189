"""Several worker processes on one queue."""

import math
from contextlib import ExitStack
from functools import partial

import psycopg

from bench.engines import QUEUE
from bench.harness import OURS, RELEASED, Comparison, Engine, Workload

COUNTS = (1, 2, 4, 8)


def drain_together(engine: Engine, processes: int, url: str, scale: float) -> float:
    count = math.ceil(12_000 * scale)
    engine.enqueue(url, "three_steps_async", count)
    with psycopg.connect(url, autocommit=True) as db:
        # Or the first to launch would have a head start.
        db.execute("select dbos.pause_queue(%s)", [QUEUE])
        db.execute("checkpoint")
        with ExitStack() as running:
            workers = [running.enter_context(engine.worker(url)) for _ in range(processes)]
            db.execute("select dbos.resume_queue(%s)", [QUEUE])
            engine.wait_until_drained(db, workers[0])
        return count / engine.audit(db, count, 3 * count)


PROCESSES = Workload(
    title="pre-enqueued workflows of three async steps, through 1, 2, 4 and 8 worker processes",
    unit="workflows/s",
    contenders={
        f"{name}, {count}": partial(drain_together, engine, count)
        for count in COUNTS
        for name, engine in [("dbos_pg", OURS), ("released", RELEASED)]
    },
    comparisons=[
        *(Comparison(f"dbos_pg, {count}", "dbos_pg, 1") for count in COUNTS[1:]),
        *(Comparison(f"dbos_pg, {count}", f"released, {count}") for count in COUNTS),
    ],
)
