"""How much a workflow writes to Postgres's write-ahead log."""

import math
from functools import partial

import psycopg

from bench.engines import QUEUE
from bench.harness import OURS, RELEASED, Comparison, Engine, Workload

POSITION = "select pg_current_wal_insert_lsn() - '0/0'"
ENQUEUE = "select count(*) from dbos.enqueue_many(%s, array_fill('[3]'::json, array[%s]), %s)"


def wal(engine: Engine, url: str, scale: float) -> dict[str, float]:
    """Full-page images are counted, but are few, since no checkpoint follows the install."""
    count = math.ceil(3000 * scale)
    engine.enqueue(url, "three_steps_async", 0)
    with psycopg.connect(url, autocommit=True) as db:
        [(at_first,)] = db.execute(POSITION)
        db.execute(ENQUEUE, ["three_steps_async", count, QUEUE])
        [(enqueued,)] = db.execute(POSITION)
        with engine.worker(url) as worker:
            engine.wait_until_drained(db, worker)
        [(at_last,)] = db.execute(POSITION)
        engine.audit(db, count, 3 * count)
    return {"run": int(at_last - enqueued) / count, "enqueue": int(enqueued - at_first) / count}


WAL = Workload(
    title="WAL for a workflow of three steps: its enqueue in a batch, and its run from the claim",
    unit="bytes",
    contenders={"dbos_pg": partial(wal, OURS), "released": partial(wal, RELEASED)},
    comparisons=[
        Comparison("dbos_pg, run", None, at_most=2500),
        Comparison("dbos_pg, run", "released, run"),
        Comparison("dbos_pg, enqueue", "released, enqueue"),
    ],
    rounds=1,
)
