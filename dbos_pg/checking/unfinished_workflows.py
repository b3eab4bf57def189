"""Reads an app's unfinished workflows, and judges each against its code."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from psycopg.errors import InvalidParameterValue
from psycopg.rows import namedtuple_row

from dbos_pg.api.app import DBOS
from dbos_pg.api.handle import UNFINISHED
from dbos_pg.checking.offline_host import standing_in, version_of
from dbos_pg.checking.replay import Fault, judge
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection
from dbos_pg.run.async_run import AsyncRun
from dbos_pg.run.history import LOG_FORMAT, History, Pages
from dbos_pg.run.sync_run import SyncRun
from dbos_pg.worker.worker import Worker

PARKED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"
HISTORIES_A_READ = 100


class Verdict(NamedTuple):
    workflow_id: str
    name: str
    fault: Fault | None


class Survey:
    def __init__(self, app: DBOS, connection: Connection) -> None:
        self._app, self._connection = app, connection
        connection.read_only = True

    def workflow_ids(self, *, with_parked: bool, with_other_versions: bool) -> list[str]:
        rows = self._read(
            "select workflow_id from dbos.workflows where status = any(%s)"
            " and coalesce(application = %s, true) and (%s or coalesce(version = %s, true))"
            " order by created_at",
            [
                [*UNFINISHED, PARKED] if with_parked else list(UNFINISHED),
                self._app.name,
                with_other_versions,
                version_of(self._app),
            ],
        )
        return [row.workflow_id for row in rows]

    def verdicts(self, workflow_ids: list[str], seconds_each: float) -> Iterator[Verdict]:
        """Leaves out those that have ended meanwhile, and those that another application runs."""
        with standing_in(self._app) as worker:
            for start in range(0, len(workflow_ids), HISTORIES_A_READ):
                page = workflow_ids[start : start + HISTORIES_A_READ]
                call = Call(
                    "list_histories",
                    workflow_ids=page,
                    application=self._app.name,
                    log_format=LOG_FORMAT,
                )
                for row in self._read(call.statement, call.parameters):
                    if _key(row) in worker.definitions or not row.is_served_elsewhere:
                        fault = self._fault(worker, row, seconds_each)
                        yield Verdict(row.workflow_id, row.name, fault)

    def _fault(self, worker: Worker, row: Any, seconds: float) -> Fault | None:
        version = version_of(self._app)
        if row.version not in (None, version):
            detail = f"it belongs to version {row.version!r}, and this code is {version!r}"
            return Fault("other_version", detail)
        if (definition := worker.definitions.get(_key(row))) is None:
            name = ", ".join(repr(part) for part in _key(row) if part is not None)
            return Fault("unknown_name", f"this code registers no workflow {name}")
        history, input = History(row.history), row.input
        if history.is_paged:
            try:
                pages = self._pages_of(row.workflow_id)
            except InvalidParameterValue as error:
                return Fault("too_large", str(error.diag.message_primary))
            if pages.history is None:
                return None
            history, input = pages.history, pages.input
        kind = AsyncRun if definition.is_async else SyncRun
        run = kind(worker, definition, row.workflow_id, "check", history)
        return judge(run, row.serialization, input, seconds)

    def _pages_of(self, workflow_id: str) -> Pages:
        """With no history if the workflow has ended meanwhile."""
        pages = Pages(workflow_id, None)
        while pages.history is None:
            call = pages.next_call()
            if not pages.add(self._read(call.statement, call.parameters)):
                break
        return pages

    def _read(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        # `read_only` holds only in an explicit transaction. None stays open during a replay.
        with self._connection.transaction():
            return self._connection.rows(statement, parameters, row_factory=namedtuple_row)


def _key(row: Any) -> tuple[str, str | None, str | None]:
    return row.name, row.class_name, row.config_name
