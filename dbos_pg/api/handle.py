"""A handle on one workflow."""

import asyncio
from functools import partial
from typing import Any, Generic, TypeVar

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.launches import launched
from dbos_pg.api.managing import cancellation
from dbos_pg.api.rows import WorkflowStatus, read_status
from dbos_pg.calls.children import Awaiting
from dbos_pg.calls.records import load_outcome
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import Duration, to_seconds
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call
from dbos_pg.db.watcher import Condition
from dbos_pg.errors import (
    InvalidArgument,
    WorkflowNotFound,
)
from dbos_pg.payloads import Hint
from dbos_pg.run.run import Run

R = TypeVar("R")
UNFINISHED = ("PENDING", "ENQUEUED", "DELAYED")


class WorkflowHandle(Generic[R]):
    """Refers to one workflow by its `workflow_id`. Dropping it leaves the workflow running."""

    def __init__(
        self,
        access: EngineAccess,
        workflow_id: str,
        returns: Hint,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.workflow_id = workflow_id
        self._access, self._returns, self._loop = access, returns, loop

    def __repr__(self) -> str:
        return f"WorkflowHandle({self.workflow_id!r})"

    def _result(self, timeout: Duration | None = None, *, type: Any = None) -> Operation[R]:
        """Wait for the workflow, and return its result or raise its error.

        After `timeout` this raises TimeoutError, and the workflow goes on.
        """
        hint = self._returns if type is None else Hint.of(type)
        if isinstance(run := self._access._place(), Run):
            return Awaiting(run, hint, timeout).outcome_of(self.workflow_id)
        return self._await_outcome(
            None if timeout is None else to_seconds("timeout", timeout), hint
        )

    def _status(self) -> Operation[WorkflowStatus]:
        """The workflow's row as it is now."""
        read = partial(read_status, workflow_id=self.workflow_id)
        return self._access._operate("getStatus", read, WorkflowStatus)

    def _cancel(self, *, grace: Duration | None = None) -> Operation[str]:
        """Cancel the workflow, as `cancel_workflow` does."""
        return self._access._forward("cancelWorkflow", cancellation(self.workflow_id, grace), str)

    result, result_async = twins(_result)
    status, status_async = twins(_status)
    cancel, cancel_async = twins(_cancel)

    def _await_outcome(self, seconds: float | None, hint: Hint) -> Operation[R]:
        return self._load((yield from self._await_end(seconds)), hint)

    def _keep_loop_unblocked(self) -> Operation[None]:
        if self._loop is not None:
            yield _KeepUnblocked(self._loop)

    def _await_end(self, seconds: float | None) -> Operation[list[Any]]:
        yield from self._keep_loop_unblocked()
        rows: list[Any] | None = yield from self._access._wait_for(
            Call("workflow_outcomes", workflow_ids=[self.workflow_id]),
            [Condition("result", self.workflow_id)],
            seconds,
            lambda rows: not rows or rows[0][1] not in UNFINISHED,
        )
        if rows is None:
            raise TimeoutError(f"workflow {self.workflow_id!r} has not finished yet")
        if rows and rows[0][1] == "CANCELLED":
            # A caller who has heard of the end must not then see a run here start another step.
            for worker in list(launched):
                if self.workflow_id in worker.owned_runs:
                    yield worker.lease.check_now().within(1)
        return rows

    def _load(self, rows: list[Any], hint: Hint) -> R:
        if not rows:
            raise WorkflowNotFound(f"workflow_id {self.workflow_id!r} does not exist")
        [(_, _, output, error, serialization)] = rows
        format = self._access._formats.get(serialization)
        result: R = load_outcome(format, self.workflow_id, output, error, hint)
        return result


class _KeepUnblocked:
    """Refuses a blocking wait on the loop that the workflow needs, since it would never end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def perform(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            raise InvalidArgument(
                "waiting here would block the loop that runs the workflow: "
                "await result_async(), join_workflows_async() or select_workflow_async() instead"
            )

    async def perform_async(self) -> None:
        pass
