"""Draining as the tables grow, fill with dead rows, or outgrow their statistics."""

import math
from functools import partial

import psutil
import psycopg

from bench import backlog
from bench.engines import QUEUE
from bench.harness import OURS, Comparison, Workload, expect
from bench.slices import Slice

SLICE = 8000
ENQUEUE = "select count(*) from dbos.enqueue_many(%s, array_fill('[0]'::json, array[%s]), %s)"


def large(finished: int, waiting: int, url: str, scale: float) -> dict[str, float]:
    finished, waiting, count = (math.ceil(size * scale) for size in (finished, waiting, SLICE))
    with psycopg.connect(url, autocommit=True) as db:
        backlog.load(db, url, finished, waiting)
        expect("workflows waiting", db.execute(OURS.ledger.waiting).fetchone()[0], waiting)
        part = Slice.find(db, finished, count)
        with OURS.worker(url) as worker:
            part.wait(db, worker)
            megabytes = psutil.Process(worker.pid).memory_info().rss / 1e6
        return {"workflows/s": part.rate(db, steps_each=3), "worker MB": megabytes}


def snapshot(url: str, scale: float) -> dict[str, float]:
    tenth = math.ceil(20_000 * scale)
    OURS.enqueue(url, "empty", 11 * tenth)
    with psycopg.connect(url, autocommit=True) as db, psycopg.connect(url) as holder:
        first, last, after = (Slice.find(db, number * tenth, tenth) for number in (0, 9, 10))
        db.execute("checkpoint")
        holder.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        holder.execute("select from dbos.queues")
        with OURS.worker(url) as worker:
            last.wait(db, worker)
            [(seen,)] = holder.execute("select count(*) from dbos.workflow_output")
            holder.rollback()
            expect("outcomes that the old snapshot saw", seen, 0)
            after.wait(db, worker)
            OURS.wait_until_drained(db, worker)
        OURS.audit(db, 11 * tenth)
        parts = {"first tenth": first, "last tenth": last, "after release": after}
        return {name: part.rate(db, steps_each=0) for name, part in parts.items()}


def unanalysed(url: str, scale: float, *, while_empty: bool, when_full: bool) -> float:
    warm_up, waiting, count = 12, math.ceil(50_000 * scale), math.ceil(SLICE * scale)
    OURS.enqueue(url, backlog.WORKFLOW, 0)
    with psycopg.connect(url, autocommit=True) as db:
        for table in backlog.TABLES:
            db.execute(f"alter table dbos.{table} set (autovacuum_enabled = false)")
        if while_empty:
            db.execute("vacuum analyze")
        with OURS.worker(url) as worker:
            # Enough calls for the worker's sessions to settle on their plans while tables are tiny.
            for number in range(warm_up):
                db.execute(ENQUEUE, [backlog.WORKFLOW, 1, QUEUE])
                Slice.find(db, number, 1).wait(db, worker)
            with db.transaction():
                db.execute(ENQUEUE, [backlog.WORKFLOW, waiting, QUEUE])
                if when_full:
                    db.execute("analyze dbos.workflow_status, dbos.workflow_input")
                part = Slice.find(db, warm_up, count)
            part.wait(db, worker)
        return part.rate(db, steps_each=3)


LARGE = Workload(
    title="8,000 workflows of three steps, with a million finished and a million waiting",
    unit="figure",
    contenders={
        "small": partial(large, 0, 2 * SLICE),
        "large": partial(large, 1_000_000, 1_000_000),
    },
    comparisons=[
        Comparison("large, workflows/s", "small, workflows/s", at_least=0.8),
        Comparison("large, worker MB", "small, worker MB", at_most=1.1),
    ],
)
SNAPSHOT = Workload(
    title="200,000 workflows of no steps under an old snapshot, then 20,000 after its release",
    unit="workflows/s",
    contenders={"dbos_pg": snapshot},
    comparisons=[
        Comparison("dbos_pg, last tenth", "dbos_pg, first tenth", at_least=0.5),
        Comparison("dbos_pg, after release", "dbos_pg, first tenth", at_least=0.8),
    ],
)
UNANALYSED = Workload(
    title="8,000 of 50,000 workflows, through a worker that started on empty tables",
    unit="workflows/s",
    contenders={
        "analysed when full": partial(unanalysed, while_empty=False, when_full=True),
        "never analysed": partial(unanalysed, while_empty=False, when_full=False),
        "analysed while empty": partial(unanalysed, while_empty=True, when_full=False),
    },
    comparisons=[
        Comparison("never analysed", "analysed when full", at_least=0.8),
        Comparison("analysed while empty", "analysed when full", at_least=0.8),
    ],
)
