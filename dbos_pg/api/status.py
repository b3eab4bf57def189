"""A workflow's row, as the view dbos.workflows shows it."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.rows import dict_row

from dbos_pg.db.connection import Connection
from dbos_pg.errors import WorkflowNotFound


@dataclass(frozen=True)
class WorkflowStatus:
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


_QUERY = (
    f"select {', '.join(field.name for field in fields(WorkflowStatus))} "
    "from dbos.workflows where workflow_id = %s"
)


def read_status(connection: Connection, workflow_id: str) -> WorkflowStatus:
    row = readable_cursor(connection).execute(_QUERY, [workflow_id]).fetchone()
    if row is None:
        raise WorkflowNotFound(f"workflow_id {workflow_id!r} does not exist")
    return WorkflowStatus(**row)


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
