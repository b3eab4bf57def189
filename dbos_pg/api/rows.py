"""Rows of the views, as Python objects."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.rows import dict_row

from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection
from dbos_pg.errors import WorkflowNotFound

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Row = TypeVar("Row", bound="DataclassInstance")


@dataclass(frozen=True)
class WorkflowStatus:
    """A row of dbos.workflows. The payloads are plain JSON, and None unless asked for."""

    workflow_id: str
    name: str
    status: str
    queue_name: str | None
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    duration: timedelta | None
    reason: str | None
    attributes: dict[str, Any] | None
    attempts: int
    application: str | None
    version: str | None
    executor_id: str | None
    class_name: str | None
    config_name: str | None
    priority: int | None
    partition_key: str | None
    deduplication_id: str | None
    delayed_until: datetime | None
    timeout: timedelta | None
    deadline: datetime | None
    wake_at: datetime | None
    updated_at: datetime
    parent_id: str | None
    forked_from: str | None
    schedule_name: str | None
    serialization: str | None
    input: Any = None
    output: Any = None
    error: Any = None
    generation: int = 0
    context: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FailureGroup:
    """A row of dbos.list_failures. The trend counts equal spans between its two times."""

    cause: str
    name: str | None
    status: str
    failed_step: str | None
    error: str
    workflows: int
    first_seen_at: datetime
    last_seen_at: datetime
    example_id: str
    example_error: str
    trend: list[int]
    trend_starts_at: datetime
    trend_ends_at: datetime


@dataclass(frozen=True)
class RecordedStep:
    """A row of dbos.steps."""

    workflow_id: str
    step_id: int
    name: str
    kind: str | None
    started_at: datetime | None
    completed_at: datetime | None
    duration: timedelta | None
    attempts: int
    output: Any
    error: Any
    child_id: str | None
    serialization: str | None
    task: str | None = None
    log_position: int | None = None


@dataclass(frozen=True)
class RunningStep:
    """A row of dbos.running_steps. The progress is plain JSON."""

    workflow_id: str
    workflow_name: str
    step_id: int
    name: str
    task: str | None
    attempt: int
    worker_id: str
    executor_id: str
    started_at: datetime
    age: timedelta
    progress: Any
    progress_at: datetime | None
    serialization: str | None


@dataclass(frozen=True)
class StepState:
    """A row of dbos.explain_steps."""

    step_id: int
    name: str
    task: str | None
    state: str
    attempts: int
    started_at: datetime | None
    completed_at: datetime | None
    due_at: datetime | None
    detail: str | None


@dataclass(frozen=True)
class ForgottenRecord:
    """A row of dbos.forgotten_steps."""

    workflow_id: str
    round: int
    entry: int
    cause: str
    forgotten_at: datetime
    reason: str | None
    step_id: int | None
    name: str | None
    kind: str | None
    task: str | None
    attempts: int
    started_at: datetime | None
    completed_at: datetime | None
    output: Any
    error: Any
    child_id: str | None
    serialization: str | None
    detail: str | None


@dataclass(frozen=True)
class ForgottenStep:
    """A row of dbos.explain_retry."""

    workflow_id: str
    step_id: int
    name: str
    task: str | None
    reason: str
    needs_force: bool


@dataclass(frozen=True)
class Schedule:
    """A row of dbos.schedules."""

    name: str
    workflow_name: str
    cron: str
    timezone: str
    status: str
    next_fire_at: datetime | None
    last_fired_at: datetime | None
    error: str | None
    queue_name: str | None
    partition_key: str | None
    context: Any
    automatic_backfill: bool
    is_backfilling: bool
    class_name: str | None
    config_name: str | None
    application: str | None
    overlap: str = "allow"
    waiting_tick: datetime | None = None
    skipped_ticks: int = 0
    last_skipped_at: datetime | None = None


@dataclass(frozen=True)
class StoredMessage:
    """A row of dbos.list_workflow_messages."""

    message_id: str
    topic: str | None
    state: str
    step_id: int | None
    sent_at: datetime
    discarded_at: datetime | None
    message: Any
    serialization: str | None


@dataclass(frozen=True)
class AuditEntry:
    """A row of dbos.audit_log."""

    entry_id: int
    done_at: datetime
    action: str
    subject_kind: str
    subject: str
    detail: dict[str, Any] | None
    role_name: str
    login_name: str
    actor: str | None
    client: str | None
    client_address: str | None


_COLUMNS = [each.name for each in fields(WorkflowStatus) if each.default is not None]
_QUERY = f"select {', '.join(_COLUMNS)} from dbos.find_workflows(array[%s])"


def read_status(connection: Connection, workflow_id: str) -> WorkflowStatus:
    row = readable_cursor(connection).execute(_QUERY, [workflow_id]).fetchone()
    if row is None:
        raise WorkflowNotFound(f"workflow_id {workflow_id!r} does not exist")
    return WorkflowStatus(**row)


def read_running_steps(connection: Connection, workflow_id: str | None) -> list[RunningStep]:
    columns = ", ".join(field.name for field in fields(RunningStep))
    query = f"select {columns} from dbos.running_steps"
    if workflow_id is not None:
        read_status(connection, workflow_id)
        query += " where workflow_id = %(id)s"
    query += " order by started_at, workflow_id, step_id"
    rows = readable_cursor(connection).execute(query, {"id": workflow_id})
    return [RunningStep(**row) for row in rows]


def read_rows(connection: Connection, call: Call, kind: type[Row]) -> list[Row]:
    """Ignores columns that a newer schema adds."""
    rows = readable_cursor(connection).execute(call.statement, call.parameters)
    return [kind(**{each.name: row[each.name] for each in fields(kind)}) for row in rows]


def readable_cursor(connection: Connection) -> psycopg.Cursor[dict[str, Any]]:
    """Gives times in UTC whatever the session's zone and date style, and loads infinite ones."""
    cursor = connection.cursor(row_factory=dict_row, binary=True)
    cursor.adapters.register_loader("timestamptz", _TimestampLoader)
    return cursor


class _TimestampLoader(psycopg.adapt.Loader):
    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> datetime:
        microseconds = int.from_bytes(data, signed=True)
        try:
            return datetime(2000, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
        except OverflowError:
            return (datetime.max if microseconds > 0 else datetime.min).replace(tzinfo=UTC)
