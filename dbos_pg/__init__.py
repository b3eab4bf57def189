"""Durable workflows, with Postgres as the engine."""

from dbos_pg.api.app import DBOS
from dbos_pg.api.bulk_actions import BulkAction, BulkForecast, SkippedWorkflow
from dbos_pg.api.client import Client
from dbos_pg.api.external import external
from dbos_pg.api.family import Relative
from dbos_pg.api.handle import WorkflowHandle
from dbos_pg.api.in_workflow import (
    ask,
    ask_async,
    get_event,
    get_event_async,
    read_stream,
    read_stream_async,
    send,
    send_async,
    send_bulk,
    send_bulk_async,
)
from dbos_pg.api.joining import (
    join_workflows,
    join_workflows_async,
    select_workflow,
    select_workflow_async,
)
from dbos_pg.api.messaging import Message
from dbos_pg.api.options import INHERIT
from dbos_pg.api.queues import RateLimit
from dbos_pg.api.rows import (
    AuditEntry,
    FailureGroup,
    ForgottenRecord,
    ForgottenStep,
    RecordedStep,
    RunningStep,
    Schedule,
    StepState,
    StoredMessage,
    WorkflowStatus,
)
from dbos_pg.api.streams import StreamValue
from dbos_pg.api.timings import Timing
from dbos_pg.api.transaction import current_transaction, transaction
from dbos_pg.api.workflow import Workflow, workflow
from dbos_pg.calls.attempt import StepStatus
from dbos_pg.calls.cancellation import CancellationToken
from dbos_pg.calls.continuing import continue_as_new
from dbos_pg.calls.current import (
    cancellation_token,
    idempotency_key,
    step_id,
    step_status,
    workflow_id,
)
from dbos_pg.calls.events_and_streams import (
    close_stream,
    close_stream_async,
    set_event,
    set_event_async,
    write_stream,
    write_stream_async,
)
from dbos_pg.calls.nesting import OpenTransaction
from dbos_pg.calls.patching import deprecate_patch, deprecate_patch_async, patch, patch_async
from dbos_pg.calls.progress import report_progress
from dbos_pg.calls.racing import select_step
from dbos_pg.calls.requests import Request, recv_request, recv_request_async
from dbos_pg.calls.retry_after import RetryAfter
from dbos_pg.calls.starting import StepHandle
from dbos_pg.calls.step import run_step, run_step_async, step
from dbos_pg.calls.step_function import StepFunction
from dbos_pg.calls.time_and_random import is_replaying, now, random, uuid
from dbos_pg.calls.waiting import recv, recv_async, sleep, sleep_async
from dbos_pg.db.borrowed_connections import ConnectionSource
from dbos_pg.errors import (
    AwaitedWorkflowCancelled,
    CancelRequested,
    DatabaseUnavailable,
    DBOSError,
    InsideStep,
    InvalidArgument,
    NoReply,
    NotInWorkflow,
    NotLaunched,
    PortableError,
    QueueDeduplicated,
    SchemaError,
    SerializationError,
    StepBuiltElsewhere,
    StepInterrupted,
    StepTimeout,
    UnexpectedStep,
    UnknownSerialization,
    WorkflowCancelled,
    WorkflowConflict,
    WorkflowNotFound,
    WorkflowParked,
    WrongInstance,
)
from dbos_pg.payloads import Serializer
from dbos_pg.run.middleware import AttemptInfo, Middleware, RunInfo, StartInfo

__all__ = [
    "DBOS",
    "INHERIT",
    "AttemptInfo",
    "AuditEntry",
    "AwaitedWorkflowCancelled",
    "BulkAction",
    "BulkForecast",
    "CancelRequested",
    "CancellationToken",
    "Client",
    "ConnectionSource",
    "DBOSError",
    "DatabaseUnavailable",
    "FailureGroup",
    "ForgottenRecord",
    "ForgottenStep",
    "InsideStep",
    "InvalidArgument",
    "Message",
    "Middleware",
    "NoReply",
    "NotInWorkflow",
    "NotLaunched",
    "OpenTransaction",
    "PortableError",
    "QueueDeduplicated",
    "RateLimit",
    "RecordedStep",
    "Relative",
    "Request",
    "RetryAfter",
    "RunInfo",
    "RunningStep",
    "Schedule",
    "SchemaError",
    "SerializationError",
    "Serializer",
    "SkippedWorkflow",
    "StartInfo",
    "StepBuiltElsewhere",
    "StepFunction",
    "StepHandle",
    "StepInterrupted",
    "StepState",
    "StepStatus",
    "StepTimeout",
    "StoredMessage",
    "StreamValue",
    "Timing",
    "UnexpectedStep",
    "UnknownSerialization",
    "Workflow",
    "WorkflowCancelled",
    "WorkflowConflict",
    "WorkflowHandle",
    "WorkflowNotFound",
    "WorkflowParked",
    "WorkflowStatus",
    "WrongInstance",
    "ask",
    "ask_async",
    "cancellation_token",
    "close_stream",
    "close_stream_async",
    "continue_as_new",
    "current_transaction",
    "deprecate_patch",
    "deprecate_patch_async",
    "external",
    "get_event",
    "get_event_async",
    "idempotency_key",
    "is_replaying",
    "join_workflows",
    "join_workflows_async",
    "now",
    "patch",
    "patch_async",
    "random",
    "read_stream",
    "read_stream_async",
    "recv",
    "recv_async",
    "recv_request",
    "recv_request_async",
    "report_progress",
    "run_step",
    "run_step_async",
    "select_step",
    "select_workflow",
    "select_workflow_async",
    "send",
    "send_async",
    "send_bulk",
    "send_bulk_async",
    "set_event",
    "set_event_async",
    "sleep",
    "sleep_async",
    "step",
    "step_id",
    "step_status",
    "transaction",
    "uuid",
    "workflow",
    "workflow_id",
    "write_stream",
    "write_stream_async",
]
