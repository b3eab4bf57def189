"""What a workflow shows to others while it runs: events and streams."""

from typing import Any

from dbos_pg.calls.attempt import StepAttempt
from dbos_pg.calls.builtin import Act, perform_in_step
from dbos_pg.calls.sync_and_async import current_run, twins
from dbos_pg.core.arguments import require_text
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.run.context import place


def _set_event(key: str, value: Any, *, serialization: str | None = None) -> Operation[None]:
    """Set the value that `get_event` gives for this workflow and key."""
    return _publish("set_event", "DBOS.setEvent", key, value, serialization)


def _write_stream(key: str, value: Any, *, serialization: str | None = None) -> Operation[None]:
    """Append a value to one of this workflow's streams, from its body or from a step."""
    return _publish("write_stream", "DBOS.writeStream", key, value, serialization)


def _close_stream(key: str) -> Operation[None]:
    """Tell readers that no more values will come."""
    run = current_run("close_stream")
    require_text(key=key)
    act = Act(run, "DBOS.closeStream", "close_stream", key=key)
    return mapped(act.perform(), lambda recorded: None)


def _publish(act: str, name: str, key: str, value: Any, tag: str | None) -> Operation[None]:
    here = place.get()
    run = here.run if isinstance(here, StepAttempt) else current_run(act)
    require_text(key=key)
    format = run.host.formats.choose(tag, run.format)
    text = format.dump(value)
    fields: dict[str, Any] = {"key": key, "value": text, "serialization": format.tag}
    if isinstance(here, StepAttempt):
        return perform_in_step(here, act, size=len(text), **fields)
    return mapped(Act(run, name, act, **fields).perform(size=len(text)), lambda recorded: None)


set_event, set_event_async = twins(_set_event)
write_stream, write_stream_async = twins(_write_stream)
close_stream, close_stream_async = twins(_close_stream)
