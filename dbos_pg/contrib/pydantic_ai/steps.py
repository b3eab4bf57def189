"""Runs each of pydantic-ai's durable operations as a step."""

import copy
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, RunUsage, UserError
from pydantic_ai.durable_exec import (
    DurableOperation,
    DurableOperationBackend,
    EventStreamHandlerId,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolId,
    durable_unit_scope,
)
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.models import Model
from pydantic_core import PydanticSerializationError

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import deps, internals, retries
from dbos_pg.contrib.pydantic_ai.retries import Options
from dbos_pg.contrib.pydantic_ai.serialization import CODEC, pack_error, unpack_error

METADATA_KEY = "dbos_pg"

Operation = DurableOperation[Any, Any, Any]

in_model_step = ContextVar("in_model_step", default=False)
# The cancel that the current run of an agent has heard, if it has.
cancels_heard: ContextVar[list[dbos.CancelRequested]] = ContextVar("cancels_heard")


def call_step(
    name: str, function: Callable[..., Any], options: Options, /, *args: Any, **kwargs: Any
) -> Coroutine[Any, Any, Any]:
    step = dbos.step(name=name, **options)(function)
    try:
        call: Coroutine[Any, Any, Any] = step(*args, **kwargs)
    except dbos.InvalidArgument as error:
        raise UserError(
            "an agent with Durability needs an async workflow: make this one `async def`, and "
            "`await agent.run(...)`. Or call run_sync in a step, which is then recorded as a whole"
        ) from error
    return call


class Backend(DurableOperationBackend[Options]):
    def __init__(
        self, namer: JournalOperationNamer, model: Options, tool: Options, *, has_handler: bool
    ) -> None:
        self.namer, self._model, self._tool, self.has_handler = namer, model, tool, has_handler

    def bind(self, operation: Operation) -> "BoundStep":
        return BoundStep(self, operation)

    def options_for(self, operation: Operation) -> Options:
        return {"model": self._model, "tool": self._tool}.get(operation.config_role, {})

    def config_for_tool(self, operation: Operation, *, tool: Any, tool_name: str) -> Options:
        metadata = (tool and tool.tool_def.metadata) or {}
        if METADATA_KEY not in metadata:
            return self._tool
        subject = f"the {METADATA_KEY!r} metadata of tool {tool_name!r}"
        return retries.checked(subject, metadata[METADATA_KEY])

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        status = dbos.step_status()
        return 1 if status is None else status.attempt


class BoundStep:
    def __init__(self, backend: Backend, operation: Operation) -> None:
        self._backend, self._operation = backend, operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        backend, operation = self._backend, self._operation
        if isinstance(operation.operation_id, EventStreamHandlerId) and not backend.has_handler:
            return None
        # It is an Exception too, which a fallback or a hook may have taken for a failure.
        cancels = cancels_heard.get([])
        if cancels and isinstance(operation.operation_id, ModelRequestId):
            raise cancels[0]
        label = operation.invocation_label(params) if operation.invocation_label else None
        name = backend.namer.invocation_name(operation.operation_id, label=label).operation_name
        options = backend.options_for(operation) if config is None else config
        # The idempotency key follows the step's arguments through a retry or a rewind.
        arguments = {}
        if isinstance(operation.operation_id, ToolsetCallToolId):
            arguments = params.tool_args
        elif operation.config_role == "tool":
            # Listing tools, or checking a call's arguments, is safe to repeat.
            options = {**options, "at_most_once": False}
        body = _Body(name, operation, params, options)
        try:
            record = await call_step(name, body.attempt, options, name, label, **arguments)
        except dbos.CancelRequested as cancel:
            cancels.append(cancel)
            raise
        except Exception as error:
            unpack_error(error)
            raise
        if body.ctx is not None and "usage" in record:
            body.ctx.usage.incr(CODEC.load(RunUsage, record["usage"]))
        return operation.result_codec.load(record["result"])


class _Body:
    """Not a closure, whose contents would count among the step's arguments."""

    def __init__(self, name: str, operation: Operation, params: Any, options: Options) -> None:
        self._name, self._operation, self._params, self._options = name, operation, params, options
        self._field = "ctx" if hasattr(params, "ctx") else "run_context"
        self.ctx: RunContext[Any] | None = getattr(params, self._field)
        self._usage = copy.deepcopy(self.ctx.usage) if self.ctx else RunUsage()

    async def attempt(self, /, *identity: object, **arguments: object) -> Any:
        try:
            return await self._record()
        except Exception as error:
            if isinstance(error, RetryModelRequest) and isinstance(error.model, Model):
                raise UserError(
                    f"{self._name} raised RetryModelRequest with a Model, which cannot be "
                    "recorded. List it in Durability(models=...), and give its key"
                ) from error
            pack_error(error)
            if (pause := retries.pause_asked_for(error, self._options)) is not None:
                raise dbos.RetryAfter(pause) from error
            raise

    async def _record(self) -> dict[str, Any]:
        # What a delegate adds to the run's usage is recorded, since a replay does not run it.
        params, usage = self._params, copy.deepcopy(self._usage)
        with durable_unit_scope(), internals.in_step(), ExitStack() as stack:
            is_model = self._operation.config_role == "model"
            stack.callback(in_model_step.reset, in_model_step.set(is_model))
            if self.ctx is not None:
                if not is_model:
                    stack.enter_context(deps.watched(self._name, self.ctx.deps))
                ctx = stack.enter_context(internals.apart(self.ctx, usage=usage))
                params = replace(params, **{self._field: ctx})
            result = await self._operation.handler(params)
        try:
            record = {"result": self._operation.result_codec.dump(result)}
        except PydanticSerializationError as error:
            raise UserError(f"the result of {self._name} has no JSON form: {error}") from error
        if usage != self._usage:
            record["usage"] = CODEC.dump(RunUsage, usage - self._usage)
        return record
