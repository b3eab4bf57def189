"""A call that the body cancelled, as a TaskGroup does, must not take effect on a replay either."""

import asyncio
from typing import TypeVar

from dbos_pg.core.operations import Operation
from dbos_pg.core.promise import Promise
from dbos_pg.worker.run import Run

T = TypeVar("T")

# What cancelled the call was recorded first, so a replay cancels it within a few turns of the loop.
# One that does not was cancelled from outside, or has been rewound since, and the call goes ahead.
HOLD_TURNS = 50
TURN_SECONDS = 0.1


def noting_cancellation(run: Run, step_ids: list[int], operation: Operation[T]) -> Operation[T]:
    """The first id is the call's own. Any others are those of its branches."""
    if step_ids[0] in run.history.cancelled:
        yield from run.activity.durable(_hold_back(run, step_ids[0]))
    try:
        return (yield from operation)
    except asyncio.CancelledError:
        item = {"step_id": step_ids[0], "step_ids": step_ids, "next_step_id": run.next_step_id}
        yield from run.activity.durable(run.record("perform_steps", item | {"act": "cancel"}))
        raise


def _hold_back(run: Run, step_id: int) -> Operation[None]:
    for _ in range(HOLD_TURNS):
        yield Promise[None]().within(TURN_SECONDS)
        run.check()
    yield from run.record("perform_steps", {"step_id": step_id, "act": "uncancel"})
