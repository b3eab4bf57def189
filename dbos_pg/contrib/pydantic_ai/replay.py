"""Makes the part of a run that is in the workflow's body come out the same on a replay."""

from datetime import datetime, timedelta
from typing import Any

from pydantic_ai import AgentRunResult, ModelResponse, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import replay_scope
from pydantic_ai.models import ModelRequestContext

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import internals
from dbos_pg.contrib.pydantic_ai.steps import cancels_heard

_Timings = list[tuple[datetime, timedelta]]


def is_in_body() -> bool:
    return dbos.workflow_id() is not None and dbos.step_id() is None


class Replayable(AbstractCapability[Any]):
    """Apart from `Durability`, which is innermost, so that it covers other capabilities' hooks."""

    def __init__(self, agent_name: str) -> None:
        self._agent_name = agent_name

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not is_in_body():
            return await handler()
        outer = cancels_heard.set([])
        try:
            with internals.in_body(), replay_scope(is_replaying=dbos.is_replaying):
                return await handler()
        finally:
            cancels_heard.reset(outer)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        try:
            response = await handler(request_context)
        except ExceptionGroup as group:
            # A fallback may have listed the workflow's cancel among its models' failures.
            for member in group.exceptions:
                if isinstance(member, dbos.CancelRequested):
                    raise member from None
            raise
        # An attempt that a hook rejects is timed in the body, on the system's clock.
        if is_in_body() and (attempts := response.failed_attempts):
            measured = [(attempt.timestamp, attempt.duration) for attempt in attempts]
            name = f"{self._agent_name}__model.failed_attempts"
            recorded = await dbos.run_step_async(name, _as_measured, measured)
            for attempt, (timestamp, duration) in zip(attempts, recorded, strict=True):
                # In place, since the run knows by identity which ones it has counted.
                vars(attempt).update(timestamp=timestamp, duration=duration)
        return response


async def _as_measured(timings: _Timings) -> _Timings:
    return timings
