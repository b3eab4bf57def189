"""What a caller sees: how long an enqueue takes, and how soon an idle worker answers it."""

import math
from functools import partial
from statistics import median

import psycopg

from bench.harness import (
    BARE,
    OFFICIAL,
    OURS,
    PGQUEUER,
    RELEASED,
    Comparison,
    Engine,
    Workload,
    expect,
)

WARM_UP = 8


def latency(
    engine: Engine, size: int, url: str, scale: float, **options: float
) -> dict[str, float]:
    """The caller is a process of its own, and shares the machine's clock with the worker."""
    count = WARM_UP + math.ceil(size * scale)
    engine.enqueue(url, "stamp", 0, **options)
    with psycopg.connect(url, autocommit=True) as db, engine.worker(url, **options) as worker:
        trips = engine.run("probe", url, count, **options)
        engine.audit(db, count)
        worker.kill()
        starts = [float(line) for line in worker.stdout]
    expect("bodies run", len(starts), count)
    timed = list(zip(trips, starts, strict=True))[WARM_UP:]
    return {
        "to start": median(started - sent for (sent, _), started in timed) * 1000,
        "to result": median(ended - sent for (sent, ended), _ in timed) * 1000,
    }


def enqueue(engine: Engine, size: int, url: str, scale: float) -> float:
    count = math.ceil(size * scale)
    engine.enqueue(url, "empty", 0)
    seconds = engine.run("produce", url, count)
    with psycopg.connect(url) as db:
        # One more, which opened the connection.
        expect("workflows enqueued", db.execute(engine.ledger.waiting).fetchone()[0], count + 1)
    return seconds / count * 1e6


LATENCY = Workload(
    title="from an enqueue until an idle worker starts the body, and until the caller has the end",
    unit="median ms",
    contenders={
        "dbos_pg": partial(latency, OURS, 50),
        "released": partial(latency, RELEASED, 50),
        # With a larger batch, a lone job's end waits 0.1 s for others to join it.
        "pgqueuer 1.6": partial(latency, PGQUEUER, 50, batch_size=1),
        "dbos 3.4.0": partial(latency, OFFICIAL, 30, polling=0.01),
    },
    comparisons=[
        *(
            Comparison(
                f"dbos_pg, {end}", f"pgqueuer 1.6, {end}", at_most=0.9, plotted_as=f"Enqueue {end}"
            )
            for end in ("to start", "to result")
        ),
        Comparison("dbos_pg, to start", "released, to start"),
        Comparison("dbos_pg, to result", "released, to result"),
        Comparison("dbos_pg, to start", "dbos 3.4.0, to start"),
        Comparison("dbos_pg, to result", "dbos 3.4.0, to result"),
    ],
    decimals=2,
)
ENQUEUE = Workload(
    title="one client enqueues, with a call and a commit for each workflow",
    unit="µs a call",
    contenders={
        "dbos_pg": partial(enqueue, OURS, 1500),
        "bare inserts": partial(enqueue, BARE, 1500),
        "released": partial(enqueue, RELEASED, 1500),
        "dbos 3.4.0": partial(enqueue, OFFICIAL, 800),
        "pgqueuer 1.6": partial(enqueue, PGQUEUER, 1500),
    },
    comparisons=[
        Comparison("dbos_pg", "bare inserts", at_most=1.25),
        Comparison("dbos_pg", "released"),
        Comparison("dbos_pg", "dbos 3.4.0", at_most=0.4, plotted_as="Enqueue, one call each"),
        Comparison("dbos_pg", "pgqueuer 1.6", plotted_as="Enqueue, one call each"),
    ],
)
