"""What running a body costs: on replay, and with many tasks."""

import math
from functools import partial

import psycopg

from bench.harness import OURS, RELEASED, Comparison, Engine, Workload, expect, wait_for

RECORDED = "select count(*) from dbos.steps where kind = 'step'"


def replay(engine: Engine, workflow: str, url: str, scale: float) -> float:
    steps = math.ceil(3000 * scale)
    engine.enqueue(url, workflow, 1, argument=steps)
    with psycopg.connect(url, autocommit=True) as db:
        with engine.worker(url) as first:
            wait_for(lambda: db.execute(RECORDED).fetchone()[0] == steps, first, every=0.25)
        # Cancelled and resumed, so that the next worker need not wait for a takeover.
        [(workflow_id,)] = db.execute("select workflow_id from dbos.workflows")
        db.execute("select dbos.cancel_workflow(%s)", [workflow_id])
        db.execute("select dbos.send_message(%s, '0')", [workflow_id])
        with engine.worker(url) as second:
            db.execute("select dbos.resume_workflow(%s)", [workflow_id])
            engine.wait_until_drained(db, second)
        [(status, output)] = db.execute("select status, output from dbos.workflows")
    expect("the replay's status", status, "SUCCESS")
    seconds, processes = output
    expect("processes that ran steps", processes, [first.pid])
    return seconds / steps * 1e6


def gather(size: int, url: str, scale: float) -> float:
    branches = math.ceil(size * scale)
    OURS.enqueue(url, "gathered", 1, argument=branches)
    with psycopg.connect(url, autocommit=True) as db:
        with OURS.worker(url) as worker:
            OURS.wait_until_drained(db, worker)
        [(output, error)] = db.execute("select output, error ->> 'message' from dbos.workflows")
        expect("branches that got their own result", error or output, branches)
        return OURS.audit(db, 1, 2 * branches)


REPLAY = Workload(
    title="a replay of 3,000 small steps, from the body's first line to the end of its history",
    unit="µs a step",
    contenders={
        "dbos_pg async": partial(replay, OURS, "timed_replay_async"),
        "released async": partial(replay, RELEASED, "timed_replay_async"),
        "dbos_pg sync": partial(replay, OURS, "timed_replay"),
        "released sync": partial(replay, RELEASED, "timed_replay"),
    },
    comparisons=[
        Comparison("dbos_pg async", None, at_most=30),
        Comparison("dbos_pg sync", None, at_most=30),
        Comparison("dbos_pg async", "released async"),
        Comparison("dbos_pg sync", "released sync"),
    ],
    decimals=1,
)
# The released code refuses this workflow.
GATHER = Workload(
    title="one workflow gathers helpers that each await two steps",
    unit="seconds",
    contenders={
        "2,000 branches": partial(gather, 2000),
        "20,000 branches": partial(gather, 20_000),
    },
    comparisons=[Comparison("20,000 branches", "2,000 branches", at_most=12)],
    decimals=2,
)
