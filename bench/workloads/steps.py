"""A very long workflow: the cost of a step must not depend on how many there are."""

import math
from functools import partial

import psycopg

from bench.harness import OURS, Comparison, Workload, expect, wait_for

STEP_ENDED_AT = """
    select max(completed_at_epoch_ms) from dbos.operation_outputs
    where workflow_uuid = %s and function_id = %s
"""


def run_and_replay(size: int, url: str, scale: float) -> dict[str, float]:
    steps = math.ceil(size * scale)
    OURS.enqueue(url, "replayed", 1, argument=steps)
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as db:

        def value(query: str, *parameters: object):
            return db.execute(query, parameters).fetchone()[0]

        workflow_id = value("select workflow_uuid from dbos.workflow_status")
        with OURS.worker(url) as first:
            wait_for(lambda: value(STEP_ENDED_AT, workflow_id, steps - 1), first, every=0.25)
        started_at = value("select started_at_epoch_ms from dbos.workflow_status")
        run_ms = value(STEP_ENDED_AT, workflow_id, steps - 1) - started_at

        # Cancelled, so that the replay starts when it is asked for and not at a takeover.
        value("select dbos.cancel_workflow(%s)", workflow_id)
        value("select dbos.send_message(%s, '0')", workflow_id)
        with OURS.worker(url) as second:
            resumed_at = value("select dbos._now_ms(), dbos.resume_workflow(%s)", workflow_id)
            OURS.wait_until_drained(db, second)
        replay_ms = value("select completed_at from dbos.workflow_status") - resumed_at
        processes = value("select output from dbos.workflow_result(%s)", workflow_id)
        expect("processes that ran steps", processes, [first.pid])
    return {"run": run_ms / steps * 1000, "replay": replay_ms / steps * 1000}


STEPS = Workload(
    title="one workflow runs its steps, and another worker then replays them",
    unit="µs a step",
    contenders={
        "10,000 steps": partial(run_and_replay, 10_000),
        "100,000 steps": partial(run_and_replay, 100_000),
    },
    # A cost that grew with the square of the steps would give 10.
    comparisons=[
        Comparison(f"100,000 steps, {phase}", f"10,000 steps, {phase}", at_most=1.5)
        for phase in ("run", "replay")
    ],
    decimals=1,
)
