"""Durable workflows, with Postgres as the engine."""

from dbos_pg.api.app import DBOS
from dbos_pg.api.client import Client
from dbos_pg.api.handle import WorkflowHandle
from dbos_pg.api.options import INHERIT
from dbos_pg.api.queues import RateLimit
from dbos_pg.api.status import WorkflowStatus
from dbos_pg.api.workflow import Workflow, workflow
from dbos_pg.errors import (
    AwaitedWorkflowCancelled,
    DatabaseUnavailable,
    DBOSError,
    InsideStep,
    InvalidArgument,
    NotInWorkflow,
    NotLaunched,
    PortableError,
    QueueDeduplicated,
    SchemaError,
    SerializationError,
    StepBuiltElsewhere,
    StepTimeout,
    UnexpectedStep,
    UnknownSerialization,
    WorkflowCancelled,
    WorkflowConflict,
    WorkflowNotFound,
    WorkflowParked,
    WrongInstance,
)
from dbos_pg.steps.attempt import StepStatus
from dbos_pg.steps.step import run_step, run_step_async, step
from dbos_pg.steps.whereabouts import idempotency_key, step_id, step_status, workflow_id

__all__ = [
    "DBOS",
    "INHERIT",
    "AwaitedWorkflowCancelled",
    "Client",
    "DBOSError",
    "DatabaseUnavailable",
    "InsideStep",
    "InvalidArgument",
    "NotInWorkflow",
    "NotLaunched",
    "PortableError",
    "QueueDeduplicated",
    "RateLimit",
    "SchemaError",
    "SerializationError",
    "StepBuiltElsewhere",
    "StepStatus",
    "StepTimeout",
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
    "idempotency_key",
    "run_step",
    "run_step_async",
    "step",
    "step_id",
    "step_status",
    "workflow",
    "workflow_id",
]
