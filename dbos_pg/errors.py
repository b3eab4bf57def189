"""The errors that dbos_pg raises."""

import asyncio
from typing import Any


class DBOSError(Exception):
    """The base of every error that dbos_pg raises."""


class InvalidArgument(DBOSError, ValueError):
    """An argument was refused, and nothing was written."""


class DatabaseUnavailable(DBOSError):
    """No database answered, or it cannot serve the call for now."""


class SchemaError(DBOSError):
    """The dbos schema is missing or too old, or could not be installed."""


class NotLaunched(DBOSError):
    """The call needs an app that is launched in this process."""


class WorkflowNotFound(DBOSError, LookupError):
    """No workflow has this id."""


class WorkflowConflict(DBOSError):
    """The id, or the name, already belongs to another workflow function."""


class QueueDeduplicated(DBOSError):
    """The deduplication id is held by the unfinished workflow `workflow_id`."""

    def __init__(self, message: str, workflow_id: str | None = None) -> None:
        super().__init__(message)
        self.workflow_id = workflow_id


class WorkflowCancelled(DBOSError):
    """The workflow was cancelled, or its deadline passed."""


class CancelRequested(DBOSError, asyncio.CancelledError):
    """Raised in a body that is cancelled with a grace, so that it can clean up."""


class NoReply(DBOSError):
    """The workflow that was asked has ended, or gone on, without replying."""


class AwaitedWorkflowCancelled(DBOSError):
    """A workflow that this workflow awaited was cancelled."""


class WorkflowParked(DBOSError):
    """The workflow is set aside until someone resumes it."""


class UnexpectedStep(WorkflowParked):
    """The workflow is parked because its code no longer makes the calls that were recorded."""


class StepTimeout(DBOSError, TimeoutError):
    """An attempt of a step ran past its timeout, or was silent for its `stall_timeout`."""


class StepInterrupted(DBOSError):
    """An `at_most_once` step was cut off. It may or may not have had its effect."""


class InsideStep(DBOSError):
    """The call belongs in a workflow's body, not in a step."""


class NotInWorkflow(DBOSError):
    """The call belongs in a workflow."""


class StepBuiltElsewhere(DBOSError):
    """A durable call was built in one place and awaited in another, or made in a spawned thread."""


class WrongInstance(DBOSError):
    """A workflow used a `DBOS` instance other than its own."""


class SerializationError(DBOSError):
    """A value could not be encoded, or does not fit its type hint."""


class UnknownSerialization(SerializationError):
    """A payload's tag names a format that this process does not read."""


class PortableError(DBOSError):
    """An error from another language, or of a class that this process has not loaded."""

    def __init__(
        self,
        message: str,
        name: str = "PortableError",
        code: int | str | None = None,
        data: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.name = name
        self.code = code
        self.data = data


class WorkerUnknown(DBOSError):
    """The database judged this worker dead. The worker deals with it by registering again."""
