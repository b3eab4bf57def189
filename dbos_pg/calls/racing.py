"""`select_step`: a race between durable calls, in which only the winner records an outcome."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any

from dbos_pg.calls.builtin import Act
from dbos_pg.calls.sync_and_async import AsyncCall, current_run, refuse_in_sync_workflow
from dbos_pg.core.function_like import looks_async
from dbos_pg.core.operations import Operation
from dbos_pg.errors import InvalidArgument
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.numbering import Race


@looks_async
def select_step(*calls: Awaitable[Any]) -> Coroutine[Any, Any, tuple[int, Any]]:
    """Run durable calls at once, and give the index and value of the first to end.

    The others are abandoned, and record and consume nothing. If the winner fails, so does this.
    """
    unused = [c for c in calls if not (isinstance(c, AsyncCall) and c.has_started)]
    try:
        refuse_in_sync_workflow("select_step", "make the workflow async")
        run = current_run("select_step")
        branches = [_as_branch(call) for call in calls]
        if not branches:
            raise InvalidArgument("select_step needs at least one call")
        return AsyncCall(
            "select_step",
            run,
            lambda: _select(Act(run, "DBOS.selectStep", "record"), branches),
            can_race=False,
        )
    except BaseException:
        for call in unused:
            if isinstance(call, Coroutine):
                call.close()
        raise


def _as_branch(call: Awaitable[Any]) -> AsyncCall[Any]:
    if isinstance(call, AsyncCall) and call.racer is not None:
        if call.has_started:
            raise InvalidArgument(
                f"this call of {call.name} has already been awaited or raced: "
                "make a new one for each branch of each select_step"
            )
        call.begin()
        return call
    name = call.name if isinstance(call, AsyncCall) else getattr(call, "__name__", repr(call))
    raise InvalidArgument(
        f"{name} cannot be a branch of select_step, which takes steps, sleeps, receives and "
        "results. To race a child, start it first and pass handle.result_async()."
    )


def _select(decision: Act, branches: list[AsyncCall[Any]]) -> Operation[tuple[int, Any]]:
    runners = dict(enumerate(branches))
    if (recorded := decision.call.recorded) is not None and recorded.position is None:
        # Format 1 has only this record to say which of several sleeps ended first.
        winner = int(recorded.output or "")
        if winner >= len(branches):
            reason = f"select_step {recorded.step_id} has lost its branch {winner}"
            decision.run.park(reason, cause="diverged")
        for loser in runners.keys() - {winner}:
            runners.pop(loser).close()
    else:
        Race([each.racer for each in branches if each.racer is not None])
    index, task = yield Invoke(_first_of, (runners,), {})
    # A failure's own record tells the winner, so that forgetting it opens the race again.
    value = task.result()
    decision.item["output"] = str(index)
    yield from decision.perform()
    return index, value


async def _first_of(runners: dict[int, AsyncCall[Any]]) -> tuple[int, asyncio.Task[Any]]:
    tasks = {asyncio.create_task(runner): index for index, runner in runners.items()}
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    winner = done.pop()
    return tasks[winner], winner
