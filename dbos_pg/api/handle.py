"""A handle on one workflow."""

import asyncio
import time
from typing import Any, Generic, TypeVar

from dbos_pg.api.gateway import Gateway
from dbos_pg.api.status import WorkflowStatus, read_status
from dbos_pg.core.arguments import Duration, to_seconds
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call
from dbos_pg.db.watcher import Condition
from dbos_pg.errors import (
    DatabaseUnavailable,
    InvalidArgument,
    WorkflowNotFound,
)
from dbos_pg.payloads import Hint
from dbos_pg.steps.faces import faces
from dbos_pg.steps.records import load_outcome

R = TypeVar("R")
UNFINISHED = ("PENDING", "ENQUEUED", "DELAYED")


class WorkflowHandle(Generic[R]):
    def __init__(
        self,
        gateway: Gateway,
        workflow_id: str,
        returns: Hint,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.workflow_id = workflow_id
        self._gateway, self._returns, self._loop = gateway, returns, loop

    def __repr__(self) -> str:
        return f"WorkflowHandle({self.workflow_id!r})"

    def _result(self, timeout: Duration | None = None, *, type: Any = None) -> Operation[R]:
        """Wait for the workflow, and return its result or raise its error.

        After `timeout` this raises TimeoutError, and the workflow goes on.
        """
        seconds = None if timeout is None else to_seconds("timeout", timeout)
        return self._await_outcome(seconds, self._returns if type is None else Hint.of(type))

    def _status(self) -> Operation[WorkflowStatus]:
        """The workflow's row as it is now."""
        engine = yield from self._gateway._connect()
        read = engine.database.use(lambda c: read_status(c, self.workflow_id))
        status: WorkflowStatus | None = yield from self._gateway._patiently(read)
        if status is None:
            raise self._not_found()
        return status

    def _cancel(self) -> Operation[str]:
        """Cancel the workflow. Returns "cancelled", or "already_finished"."""
        call = Call("cancel_workflow", workflow_id=self.workflow_id)
        [(outcome,)] = yield from self._gateway._call(call)
        return str(outcome)

    result, result_async = faces(_result)
    status, status_async = faces(_status)
    cancel, cancel_async = faces(_cancel)

    def _await_outcome(self, seconds: float | None, hint: Hint) -> Operation[R]:
        if self._loop is not None:
            yield _KeepUnblocked(self._loop)
        give_up_at = None if seconds is None else time.monotonic() + seconds
        look = Call("workflow_outcomes", workflow_ids=[self.workflow_id])
        while True:
            engine = yield from self._gateway._connect()
            with engine.watcher.watch(Condition("result", self.workflow_id)) as watch:
                try:
                    rows = yield from self._gateway._call(look)
                except DatabaseUnavailable:
                    pass  # The watch outlasts the outage.
                else:
                    if not rows:
                        raise self._not_found()
                    if rows[0][1] not in UNFINISHED:
                        return self._load(rows[0], hint)
                remaining = None if give_up_at is None else give_up_at - time.monotonic()
                if remaining is not None and remaining <= 0:
                    raise TimeoutError(f"workflow {self.workflow_id!r} has not finished yet")
                yield watch.within(remaining)

    def _load(self, row: tuple[Any, ...], hint: Hint) -> R:
        _, _, output, error, serialization = row
        result: R = load_outcome(self._gateway._formats, serialization, output, error, hint)
        return result

    def _not_found(self) -> WorkflowNotFound:
        return WorkflowNotFound(f"workflow_id {self.workflow_id!r} does not exist")


class _KeepUnblocked:
    """Refuses a blocking wait on the loop that the workflow needs, since it would never end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def perform(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            raise InvalidArgument(
                "result would block the loop that runs the workflow: await result_async() instead"
            )

    async def perform_async(self) -> None:
        pass
