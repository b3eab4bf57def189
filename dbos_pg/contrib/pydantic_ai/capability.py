"""The capability that makes an agent's runs durable."""

from collections.abc import AsyncIterable, Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from pydantic_ai import AbstractToolset, FunctionToolset, RunContext, UserError
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    CombinedCapability,
)
from pydantic_ai.durable_exec import (
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    JournalOperationNamer,
    conversation_id_from_run_id,
)
from pydantic_ai.messages import AgentStreamEvent
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import DynamicToolset

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import retries, tokens
from dbos_pg.contrib.pydantic_ai.approvals import Waiter
from dbos_pg.contrib.pydantic_ai.replay import Replayable, is_in_body
from dbos_pg.contrib.pydantic_ai.retries import Options
from dbos_pg.contrib.pydantic_ai.serialization import CODEC
from dbos_pg.contrib.pydantic_ai.steps import Backend, call_step, in_model_step


class Durability(BaseDurabilityCapability[AgentDepsT]):
    """In an async workflow, makes steps of an agent's model requests and tool calls.

    `model_steps` and `tool_steps` are options of `@dbos.step`. `stream` is the key of a stream
    that gets the model's text. `models` names the other `Model` objects that a run may use.
    `event_stream_handler` is called in steps. `name` stands in for the agent's, in those of steps.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="dbos_pg",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=CODEC,
        # Steps connect to MCP servers. A session of the body's would be I/O that replays repeat.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        _records_unit_failures=True,
    )
    _records_wrapper_toolset_leaves = True
    _times_streamed_responses = True

    def __init__(
        self,
        *,
        stream: str | None = None,
        model_steps: Options | None = None,
        tool_steps: Options | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        if stream is not None and not (isinstance(stream, str) and stream):
            raise UserError(f"stream must be a stream's key, such as 'tokens', not {stream!r}")
        self._has_handler = event_stream_handler is not None
        if stream is not None:
            event_stream_handler = partial(_handle_events, stream, event_stream_handler)
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        model = retries.checked("model_steps", {} if model_steps is None else model_steps)
        # A response has no effect to undo, so a cancel need not wait for it.
        self._model_steps = {"preemptible": True, **model}
        self._tool_steps = retries.checked("tool_steps", {} if tool_steps is None else tool_steps)

    @property
    def in_durable_context(self) -> bool:
        return is_in_body()

    @property
    def in_durable_unit(self) -> bool:
        return dbos.step_id() is not None

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        bound = super().for_agent(agent)
        return CombinedCapability([Replayable(self.name or agent.name or ""), bound])

    def get_durable_operation_backend(self) -> Backend:
        namer = JournalOperationNamer(
            self.name, default_model_id=self.default_model_id or "default"
        )
        return Backend(namer, self._model_steps, self._tool_steps, has_handler=self._has_handler)

    def get_wrapper_toolset(
        self, toolset: AbstractToolset[AgentDepsT]
    ) -> AbstractToolset[AgentDepsT] | None:
        if is_in_body():
            toolset.apply(_refuse_if_unrecorded)
        return super().get_wrapper_toolset(toolset)

    def external_event_waiter(self) -> Waiter:
        return Waiter(self.name, self._tool_steps)

    async def durable_sleep(self, seconds: float) -> None:
        await dbos.sleep_async(max(seconds, 0))

    def get_default_run_id(self) -> str | None:
        return str(dbos.uuid()) if is_in_body() else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if is_in_body() else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return dbos.now if is_in_body() else None

    async def get_run_start_time(self, run_id: str) -> datetime | None:
        if not is_in_body():
            return None
        # The body's clock stands at its last outcome, which may be long ago.
        await call_step(f"{self.name}__start_clock", _nothing, {})
        return dbos.now()


async def _nothing() -> None:
    pass


async def _handle_events(
    key: str,
    handler: EventStreamHandler[Any] | None,
    ctx: RunContext[Any],
    events: AsyncIterable[AgentStreamEvent],
) -> None:
    if in_model_step.get():
        await tokens.publish(key, handler, ctx, events)
    elif handler is not None:
        await handler(ctx, events)


def _refuse_if_unrecorded(leaf: AbstractToolset[Any]) -> None:
    """The base makes steps only of the kinds that it knows, and runs any other in the body."""
    if isinstance(leaf, FunctionToolset | DynamicToolset):
        return
    if not type(leaf).call_tool.__module__.startswith("pydantic_ai") and not any(
        cls.__name__ == "MCPToolset" for cls in type(leaf).__mro__
    ):
        raise UserError(
            f"the tools of {type(leaf).__name__} cannot be made steps, so each replay would call "
            "them again. Give the agent DynamicToolset(lambda ctx: toolset, id=...) in its place"
        )
