"""What a worker with nothing to do costs the database."""

import time
from functools import partial
from pathlib import Path

import psycopg

from bench.harness import OFFICIAL, OURS, BenchmarkFailed, Comparison, Engine, Workload, expect

QUEUE_COUNT = 10
SETTLE_SECONDS = 1
WINDOW_SECONDS = 3


def idle(engine: Engine, url: str, scale: float, **options: float) -> float:
    """Counts in the server's log, since pg_stat_database lags by more than the window lasts."""
    engine.enqueue(url, "empty", 1, queue_count=QUEUE_COUNT, **options)
    with psycopg.connect(url, autocommit=True) as db:
        queues = db.execute("select count(*) from dbos.queues where name like 'bench%'").fetchone()
        expect("queues", queues[0], QUEUE_COUNT)
        # A DevServer keeps its log beside its socket.
        log_file = Path(db.info.host) / "postgres.log"
        db.execute("alter database bench set log_min_messages = debug5")
        with engine.worker(url, queue_count=QUEUE_COUNT, **options) as worker:
            engine.wait_until_drained(db, worker)
            engine.audit(db, 1)
            time.sleep(SETTLE_SECONDS)
            with log_file.open("rb") as log:
                log.seek(log_file.stat().st_size)
                time.sleep(WINDOW_SECONDS)
                transactions = log.read().count(b"StartTransaction(")
            if worker.poll() is not None or not transactions:
                raise BenchmarkFailed(f"the worker of {engine.module} was not seen polling")
    return transactions / WINDOW_SECONDS


IDLE = Workload(
    title="an idle worker of ten queues",
    unit="transactions/s",
    contenders={
        "dbos_pg": partial(idle, OURS),
        # Its default, which costs it less here than fast polling would.
        "dbos 3.4.0": partial(idle, OFFICIAL, polling=1),
    },
    comparisons=[Comparison("dbos_pg", None, at_most=3), Comparison("dbos_pg", "dbos 3.4.0")],
    decimals=1,
)
