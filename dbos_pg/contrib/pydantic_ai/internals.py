"""All that is imported from pydantic-ai's private modules, since its public base lacks it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai._enqueue import _UNIT_BODIES_RUN_HERE
from pydantic_ai._utils import _disable_threads, disable_threads, override_now_utc
from pydantic_ai.external_events import _before_park as announce_wait
from pydantic_ai.external_events import _to_json as answer_as_json
from pydantic_ai.messages import AgentStreamEvent, CustomEvent

import dbos_pg as dbos

__all__ = ["announce_wait", "answer_as_json", "apart", "in_body", "in_step"]


@contextmanager
def in_body() -> Iterator[None]:
    """Messages get times that replay, and sync hooks stay off threads, whose timing does not."""
    with override_now_utc(dbos.now), disable_threads():
        yield


@contextmanager
def in_step() -> Iterator[None]:
    """Sync tools get their threads back, and emitted events wait for the step's record.

    A body that heard an event early could act on it at a point where no replay has it.
    """
    threads, live = _disable_threads.set(False), _UNIT_BODIES_RUN_HERE.set(None)
    try:
        yield
    finally:
        _UNIT_BODIES_RUN_HERE.reset(live)
        _disable_threads.reset(threads)


@contextmanager
def apart(ctx: RunContext[Any], **changes: Any) -> Iterator[RunContext[Any]]:
    """A copy of the context, through which no unrecorded event reaches the run."""
    unrecorded: list[AgentStreamEvent] = []
    yield replace(ctx, _event_stream_buffer=unrecorded, **changes)
    if any(isinstance(event, CustomEvent) for event in unrecorded):
        raise UserError(
            "ctx.emit was called in a step that does not record events, so a replay would lose "
            "this one. Emit it from a tool or from a capability's hook"
        )
