"""The methods that send to workflows and read what they publish."""

import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.streams import StreamReader
from dbos_pg.calls.attempt import StepAttempt
from dbos_pg.calls.builtin import Act, perform_in_step
from dbos_pg.calls.records import load_value
from dbos_pg.calls.requests import answer_conditions, ask_from_workflow
from dbos_pg.calls.sync_and_async import refuse_in_async_workflow, refuse_in_sync_workflow, twins
from dbos_pg.core.arguments import Duration, require_string, require_text, to_seconds
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.callers_transaction import call_in_transaction
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument
from dbos_pg.payloads import Format, Hint
from dbos_pg.run.run import Run


class Message(NamedTuple):
    """One message for `send_bulk`. A plain tuple of the same fields will do."""

    workflow_id: str
    message: Any
    topic: str | None = None
    idempotency_key: str | None = None


Messages = Iterable[Message | tuple[Any, ...]]


class Messaging(EngineAccess):
    def _send(
        self,
        workflow_id: str,
        message: Any,
        topic: str | None = None,
        idempotency_key: str | None = None,
        *,
        serialization: str | None = None,
        connection: Any = None,
    ) -> Operation[None]:
        """Send a message for a workflow to `recv`. With `connection`, in the caller's transaction.

        It is delivered once if a workflow's body sends it, or if it has an `idempotency_key`.
        """
        one = Message(workflow_id, message, topic, idempotency_key)
        return self._deliver("DBOS.send", [one], serialization, connection)

    def _send_bulk(
        self, messages: Messages, *, serialization: str | None = None, connection: Any = None
    ) -> Operation[None]:
        """Send several messages, all or none."""
        if not isinstance(messages, Iterable):
            raise InvalidArgument(f"messages must be a list, not {type(messages).__name__}")
        return self._deliver("DBOS.sendBulk", messages, serialization, connection)

    def _ask(
        self,
        workflow_id: str,
        message: Any,
        topic: str | None = None,
        timeout: Duration | None = 60,
        idempotency_key: str | None = None,
        *,
        type: Any = None,
        serialization: str | None = None,
    ) -> Operation[Any]:
        """Send a message for `recv_request`, and return the reply or raise the rejection.

        Raises NoReply if the workflow ends first. After TimeoutError the request stands, and a
        repeat with the same `idempotency_key` waits for the same reply.
        """
        require_string(workflow_id=workflow_id)
        require_text(topic=topic, idempotency_key=idempotency_key)
        seconds = None if timeout is None else to_seconds("timeout", timeout)
        here, hint = self._place(), Hint.of(type)
        format = self._formats.choose(serialization, None if here is None else here.run.format)
        request = {"message": format.dump(message), "serialization": format.tag, "topic": topic}
        if isinstance(here, Run):
            request["idempotency_key"] = idempotency_key
            return ask_from_workflow(here, workflow_id, request, timeout, hint)
        request["idempotency_key"] = _key_or_new(idempotency_key)
        return self._ask_plainly(workflow_id, request, seconds, hint)

    def _get_event(
        self,
        workflow_id: str,
        key: str,
        timeout: Duration | None = 60,
        default: Any = None,
        *,
        type: Any = None,
    ) -> Operation[Any]:
        """The latest value of a workflow's event, or `default` if none is set within `timeout`."""
        require_string(workflow_id=workflow_id, key=key)
        hint, is_set = Hint.of(type), Condition("event", workflow_id, key)
        if isinstance(run := self._place(), Run):
            act = Act.with_timeout(
                run, "DBOS.getEvent", "get_event", timeout, subject_id=workflow_id, key=key
            )
            return act.receive(lambda seen: load_value(run, seen, hint, default), is_set)

        def load(rows: list[Any] | None) -> Any:
            return self._formats.get(rows[0][1]).load(rows[0][0], hint) if rows else default

        seconds = None if timeout is None else to_seconds("timeout", timeout)
        look = Call("event_value", workflow_id=workflow_id, key=key)
        return mapped(self._wait_for(look, [is_set], seconds), load)

    send, send_async = twins(_send)
    send_bulk, send_bulk_async = twins(_send_bulk)
    ask, ask_async = twins(_ask, can_race=False)
    get_event, get_event_async = twins(_get_event)

    def read_stream(
        self, workflow_id: str, key: str, start: int = 0, *, type: Any = None
    ) -> StreamReader:
        """Iterate over `(offset, attempt, value)` until the stream closes or its workflow ends."""
        refuse_in_async_workflow("read_stream", "use `async for` with read_stream_async(...)")
        return StreamReader(self, workflow_id, key, start, Hint.of(type))

    def read_stream_async(
        self, workflow_id: str, key: str, start: int = 0, *, type: Any = None
    ) -> StreamReader:
        """Like `read_stream`, for `async for`."""
        refuse_in_sync_workflow("read_stream_async", "call read_stream(...)")
        return StreamReader(self, workflow_id, key, start, Hint.of(type))

    def _ask_plainly(
        self, workflow_id: str, request: Item, seconds: float | None, hint: Hint
    ) -> Operation[Any]:
        yield from self._refuse_wait_in_transaction("ask")
        # A role that may not read the reply is refused here, before its request has any effect.
        yield from self._call(Call("request_outcome", workflow_id=workflow_id, request_id=""))
        [(sent,)] = yield from self._call(
            Call("submit_request", workflow_id=workflow_id, **request)
        )
        look = Call("request_outcome", workflow_id=workflow_id, request_id=sent)
        conditions = answer_conditions(workflow_id, sent)
        rows = yield from self._wait_for(look, conditions, seconds, lambda r: r[0][0] != "waiting")
        # While it waits, the error is the TimeoutError.
        [(_, output, error, tag)] = rows or (yield from self._call(look))
        format = self._formats.get(tag)
        if error is not None:
            raise format.load_error(error)
        return format.load(output, hint, f"the reply of workflow {workflow_id!r}")

    def _deliver(
        self, name: str, messages: Messages, serialization: str | None, connection: Any
    ) -> Operation[None]:
        here = self._place()
        self._check_connection(connection)
        format = self._formats.choose(serialization, None if here is None else here.run.format)
        encoded = [_encode(each, format) for each in messages]
        size = sum(len(each["message"]) for each in encoded)
        sending: Operation[Any]
        if connection is not None:
            sending = call_in_transaction(connection, _submission(encoded), self.schema)
        elif isinstance(here, Run):
            sending = Act(here, name, "send", messages=encoded).perform(size=size, may_wait=True)
        elif isinstance(here, StepAttempt):
            sending = perform_in_step(here, "send", size=size, may_wait=True, messages=encoded)
            sending = self._in_transaction_or(_submission(encoded), sending)
        else:
            sending = self._call(_submission(encoded))
        return mapped(sending, lambda answer: None)

    def _in_transaction_or(self, call: Call, otherwise: Operation[Any]) -> Operation[Any]:
        return (yield from self._call(call) if (yield from self._in_transaction()) else otherwise)


def _encode(given: Message | tuple[Any, ...], format: Format) -> Item:
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= 4:
        raise InvalidArgument(
            "each message must be (workflow_id, message), then perhaps topic and idempotency_key"
        )
    workflow_id, message, topic, key = Message(*given)
    require_string(workflow_id=workflow_id)
    require_text(topic=topic, idempotency_key=key)
    return {
        "destination_id": workflow_id,
        "message": format.dump(message),
        "topic": topic,
        "idempotency_key": _key_or_new(key),
        "serialization": format.tag,
    }


def _key_or_new(key: str | None) -> str:
    """Always a key, so that the call is safe to repeat. SQL keeps one with this prefix briefly."""
    return f"dbos_pg:{uuid.uuid4()}" if key is None else key


def _submission(encoded: list[Item]) -> Call:
    return Call("submit_messages", messages=to_json(encoded))
