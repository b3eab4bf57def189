"""The app's messaging methods as functions, for code that runs in one of its workflows."""

from typing import Any

from dbos_pg.api.launches import launched, worker_of
from dbos_pg.api.messaging import Messages, Messaging
from dbos_pg.api.streams import StreamReader
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import Duration
from dbos_pg.core.operations import Operation
from dbos_pg.errors import NotInWorkflow
from dbos_pg.run.context import place


def _send(
    workflow_id: str,
    message: Any,
    topic: str | None = None,
    idempotency_key: str | None = None,
    *,
    serialization: str | None = None,
    connection: Any = None,
) -> Operation[None]:
    """Send a message to a workflow. A transaction step passes its own `connection`."""
    return _app("send")._send(
        workflow_id,
        message,
        topic,
        idempotency_key,
        serialization=serialization,
        connection=connection,
    )


def _send_bulk(
    messages: Messages, *, serialization: str | None = None, connection: Any = None
) -> Operation[None]:
    """Send several messages, all or none."""
    return _app("send_bulk")._send_bulk(
        messages, serialization=serialization, connection=connection
    )


def _ask(
    workflow_id: str,
    message: Any,
    topic: str | None = None,
    timeout: Duration | None = 60,
    idempotency_key: str | None = None,
    *,
    type: Any = None,
    serialization: str | None = None,
) -> Operation[Any]:
    """Send a message for `recv_request`, and return the reply or raise the rejection."""
    return _app("ask")._ask(
        workflow_id,
        message,
        topic,
        timeout,
        idempotency_key,
        type=type,
        serialization=serialization,
    )


def _get_event(
    workflow_id: str,
    key: str,
    timeout: Duration | None = 60,
    default: Any = None,
    *,
    type: Any = None,
) -> Operation[Any]:
    """The latest value of a workflow's event, or `default` if it is not set within `timeout`."""
    return _app("get_event")._get_event(workflow_id, key, timeout, default, type=type)


def read_stream(workflow_id: str, key: str, start: int = 0, *, type: Any = None) -> StreamReader:
    """Iterate over `(offset, attempt, value)` until the stream closes or its workflow ends."""
    return _app("read_stream").read_stream(workflow_id, key, start, type=type)


def read_stream_async(
    workflow_id: str, key: str, start: int = 0, *, type: Any = None
) -> StreamReader:
    """Like `read_stream`, for `async for`."""
    return _app("read_stream_async").read_stream_async(workflow_id, key, start, type=type)


def _app(name: str) -> Messaging:
    here = place.get()
    if here is None:
        raise NotInWorkflow(f"outside a workflow, call {name} on the app or on a Client")
    here.check()
    return launched[worker_of(here.run)]


send, send_async = twins(_send)
send_bulk, send_bulk_async = twins(_send_bulk)
ask, ask_async = twins(_ask, can_race=False)
get_event, get_event_async = twins(_get_event)
