"""What a waiting workflow costs, and how soon it wakes."""

import math
import statistics
import sys
import time
from functools import partial

import psutil
import psycopg

from bench.engines import QUEUE
from bench.harness import (
    OURS,
    RELEASED,
    BenchmarkFailed,
    Comparison,
    Engine,
    Workload,
    expect,
    wait_for,
)

# The pool of 100, and the worker's own.
MOST_THREADS = 100 + 14

ASLEEP = "select count(*) from dbos.waits"
SUSPENDED = """
    select workflow_uuid from dbos.workflow_status where status = 'PENDING' and owner_xid is null
"""


def sleepers(url: str, scale: float) -> float:
    """Megabytes that the worker has grown by, from its launch until all are asleep."""
    count = math.ceil(100_000 * scale)
    OURS.enqueue(url, "sleeper", 0)
    with psycopg.connect(url, autocommit=True) as db, OURS.worker(url) as worker:
        process = psutil.Process(worker.pid)
        at_launch = process.memory_info().rss
        db.execute(
            "select dbos.enqueue_many(%s, array_fill(%s::json, array[%s]), %s)",
            ["sleeper", "[3600]", count, QUEUE],
        )
        wait_for(lambda: db.execute(ASLEEP).fetchone()[0] == count, worker, every=1)
        threads = process.num_threads()
        print(f"  {threads} threads", file=sys.stderr)
        if threads > MOST_THREADS:
            raise BenchmarkFailed(f"the worker has {threads} threads")
        return (process.memory_info().rss - at_launch) / 1e6


def wake(url: str, scale: float) -> float:
    """Median milliseconds from calling send_message until the workflow's body has the message."""
    count = math.ceil(50 * scale)
    OURS.enqueue(url, "receiver", count)
    with psycopg.connect(url, autocommit=True) as db, OURS.worker(url) as worker:
        wait_for(lambda: db.execute(ASLEEP).fetchone()[0] == count, worker, every=0.1)
        seconds = []
        for (workflow_id,) in db.execute("select workflow_id from dbos.workflows").fetchall():
            # Long enough for the worker to go idle.
            time.sleep(0.1)
            db.execute("select dbos.send_message(%s, %s)", [workflow_id, str(time.time())])
            time.sleep(0.05)
            seconds.append(db.execute("call dbos.wait_workflow(%s)", [workflow_id]).fetchone()[1])
    return statistics.median(seconds) * 1000


def wake_history(engine: Engine, compression: str, url: str, scale: float) -> float:
    steps = math.ceil(3000 * scale)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"alter database bench set default_toast_compression = {compression}")
    engine.enqueue(url, "long_history", 1, argument=steps)
    # A run that waits in the only slot is suspended at once, and would otherwise linger.
    with psycopg.connect(url, autocommit=True) as db, engine.worker(url, max_tasks=1) as worker:
        wait_for(lambda: db.execute(SUSPENDED).fetchone(), worker, every=0.25)
        [(workflow_id,)] = db.execute(SUSPENDED)
        db.execute("select dbos.send_message(%s, %s)", [workflow_id, str(time.time())])
        engine.wait_until_drained(db, worker)
        [(status, output)] = db.execute("select status, output from dbos.workflows")
    expect("the workflow's status", status, "SUCCESS")
    seconds, characters = output
    expect("characters replayed", characters, steps * 20_000)
    return seconds


SLEEPERS = Workload(
    title="memory that 100,000 sync workflows, asleep for an hour, add to a worker",
    unit="MB",
    contenders={"dbos_pg": sleepers},
    decimals=1,
)
WAKE = Workload(
    title="a message wakes a suspended workflow",
    unit="ms",
    contenders={"dbos_pg": wake},
    decimals=1,
)
WAKE_HISTORY = Workload(
    title="from a message to the end of a suspended async body that has 3,000 results of 20 KB",
    unit="seconds",
    contenders={
        "dbos_pg": partial(wake_history, OURS, "pglz"),
        "released": partial(wake_history, RELEASED, "pglz"),
        "dbos_pg, lz4": partial(wake_history, OURS, "lz4"),
        "released, lz4": partial(wake_history, RELEASED, "lz4"),
    },
    comparisons=[
        Comparison("dbos_pg", "released", at_most=0.33),
        Comparison("dbos_pg, lz4", "released, lz4"),
    ],
    decimals=2,
    # Making the history takes ten times as long as what is measured.
    rounds=1,
)
