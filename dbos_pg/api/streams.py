"""Reading a stream, from a workflow or from outside."""

from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Any, NamedTuple, Self

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.calls.builtin import Act
from dbos_pg.calls.records import load_value
from dbos_pg.calls.sync_and_async import (
    AsyncCall,
    refuse_in_async_workflow,
    refuse_in_sync_workflow,
)
from dbos_pg.core.arguments import require_count, require_string
from dbos_pg.core.operations import Operation, drive, mapped
from dbos_pg.db.calls import Call
from dbos_pg.db.watcher import Condition
from dbos_pg.errors import SerializationError, StepBuiltElsewhere
from dbos_pg.payloads import Hint
from dbos_pg.run.history import Recorded
from dbos_pg.run.run import Run

CLOSE_MARKER = '"__DBOS_STREAM_CLOSED__"'
PAGE_SIZE = 200


class StreamValue(NamedTuple):
    """Of the values that one step wrote, only those of its highest `attempt` count."""

    offset: int
    attempt: int
    value: Any


class StreamReader:
    def __init__(
        self, access: EngineAccess, workflow_id: str, key: str, start: int, hint: Hint
    ) -> None:
        require_string(workflow_id=workflow_id, key=key)
        self._access, self._workflow_id, self._key, self._hint = access, workflow_id, key, hint
        self._offset = require_count("start", start, 0)
        self._home = access._place()
        self._page: deque[tuple[int, int, str | None, str | None]] = deque()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> StreamValue:
        refuse_in_async_workflow("read_stream", "use `async for`")
        if (entry := drive(self._next())) is None:
            raise StopIteration
        return entry

    def __anext__(self) -> Awaitable[StreamValue]:
        here = refuse_in_sync_workflow("read_stream_async", "use `for`")
        return AsyncCall("read_stream_async", here, lambda: mapped(self._next(), _or_stop))

    def _next(self) -> Operation[StreamValue | None]:
        run = self._access._place()
        # A replay skips what was read elsewhere, and so would go on from another offset.
        if run is not self._home and (isinstance(run, Run) or isinstance(self._home, Run)):
            raise StepBuiltElsewhere(
                f"read_stream was called in {self._home or 'no workflow'}, "
                f"and read in {run or 'no workflow'}: call it where its values are read"
            )
        conditions = [
            Condition("stream", self._workflow_id, self._key, self._offset),
            # A workflow waits for a parked writer, since it could not take back a recorded end.
            Condition("outcome" if isinstance(run, Run) else "result", self._workflow_id),
        ]
        if not isinstance(run, Run):
            return self._next_of_page(conditions)
        offset = self._offset
        fields: dict[str, Any] = {"subject_id": self._workflow_id, "key": self._key}
        act = Act(run, "DBOS.readStream", "read_stream", offset=offset, **fields)
        reading = act.receive(partial(self._load_record, run, offset), *conditions)
        return self._next_in_workflow(offset, reading)

    def _next_in_workflow(
        self, offset: int, reading: Operation[StreamValue | None]
    ) -> Operation[StreamValue | None]:
        try:
            entry = yield from reading
        except SerializationError:
            # A replay gets only the error, and must go on from the same offset.
            self._offset = offset + 1
            raise
        if entry is not None:
            self._offset = offset + 1
        return entry

    def _next_of_page(self, conditions: list[Condition]) -> Operation[StreamValue | None]:
        if not self._page:
            look = Call(
                "stream_values",
                workflow_id=self._workflow_id,
                key=self._key,
                start=self._offset,
                max_values=PAGE_SIZE,
            )
            self._page.extend((yield from self._access._wait_for(look, conditions, None)))
        offset, attempt, text, tag = self._page.popleft()
        if text is None:
            return None
        self._offset = offset + 1
        subject = f"stream {self._key!r} of workflow {self._workflow_id!r}"
        value = self._access._formats.get(tag).load(text, self._hint, subject)
        return StreamValue(offset, attempt, value)

    def _load_record(self, run: Run, offset: int, recorded: Recorded) -> StreamValue | None:
        if recorded.output in (None, CLOSE_MARKER):
            return None
        return StreamValue(offset, recorded.attempts or 1, load_value(run, recorded, self._hint))


def _or_stop(entry: StreamValue | None) -> StreamValue:
    if entry is None:
        raise StopAsyncIteration
    return entry
