"""The worker's identity and heartbeat, on a thread and a connection of their own."""

import logging
import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import psycopg

from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call, as_refusal, to_json
from dbos_pg.db.connection import Connection, Settings, open_connection
from dbos_pg.db.reconnecting import Link
from dbos_pg.db.writes import Write
from dbos_pg.errors import DatabaseUnavailable, WorkerUnknown
from dbos_pg.run.definition import Definition, Key
from dbos_pg.run.history import LOG_FORMAT
from dbos_pg.worker.config import Config
from dbos_pg.worker.owned_runs import OwnedRuns, Snapshot
from dbos_pg.worker.writer import Writer

logger = logging.getLogger("dbos_pg")


class Lease:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        definitions: Mapping[Key, Definition],
        owned_runs: OwnedRuns,
        writer: Writer,
    ) -> None:
        self._config, self._settings, self._definitions = config, settings, definitions
        self._owned_runs, self._writer = owned_runs, writer
        self._seconds = config.lease
        self._link = Link(
            "lease", settings, max(self._seconds / 4, 1), self._detach, is_urgent=True
        )
        self._thread = Repeater("lease", self._beat)
        self._is_attached = False
        self._next_check: Promise[None] = Promise()
        self.worker_id = _new_id()
        self.version = ""

    def register(self, connection: Connection) -> None:
        call = self._registration(self.worker_id, self._config.version)
        try:
            [(self.version,)] = connection.rows(call.statement, call.parameters)
        except psycopg.Error as error:
            raise as_refusal(error, connection.schema) or error from None

    def start(self) -> None:
        # Attached before the first claim, so that even an early death is noticed in seconds.
        self._beat()
        self._thread.start()

    def check_now(self) -> Promise[None]:
        """Resolved once the runs have been told what a heartbeat that starts after this found."""
        checked = self._next_check
        self._thread.poke()
        return checked

    def retire(self) -> None:
        self._thread.stop(timeout=0)
        self._link.close()
        self._thread.stop(timeout=1)
        call = Call("retire_worker", worker_id=self.worker_id)
        settings = Settings(self._settings, connect_timeout=2)
        try:
            with closing(open_connection(settings, patience=5)) as connection:
                connection.rows(call.statement, call.parameters)
        except (DatabaseUnavailable, psycopg.Error) as error:
            logger.warning("other workers will take over once this one is found dead: %s", error)

    def _registration(self, worker_id: str, version: str | None) -> Call:
        config = self._config
        return Call(
            "register_worker",
            worker_id=worker_id,
            application=config.application,
            workflows=to_json([each.describe() for each in self._definitions.values()]),
            version=version,
            queues=config.queues,
            executor_id=config.executor_id,
            lease=f"{self._seconds:f} seconds",
            host=socket.gethostname(),
            pid=os.getpid(),
            log_format=LOG_FORMAT,
        )

    def _detach(self, connection: Connection) -> None:
        self._is_attached = False

    def _beat(self) -> float:
        checked, self._next_check = self._next_check, Promise()
        try:
            return self._reconcile()
        finally:
            checked.resolve(None)

    def _reconcile(self) -> float:
        snapshot = self._owned_runs.snapshot()
        try:
            states = self._link.use(lambda connection: self._renew(connection, snapshot))
        except WorkerUnknown:
            self._start_again(snapshot)
            return 0
        for workflow_id, token, state in states:
            if state == "lost":
                snapshot.runs[workflow_id].lose()
            elif state == "expired":
                snapshot.runs[workflow_id].expire()
            elif state == "cancelling":
                snapshot.runs[workflow_id].request_cancel()
            elif state == "unreported" and snapshot.has_settled(token):
                # A claim that we had given up on committed after all, or a run's last write failed.
                item = {"workflow_id": workflow_id, "token": token, "cause": "crashed"}
                self._writer.submit(Write("release_workflows", item))
        return min(self._seconds / 4, 1)

    def _renew(self, connection: Connection, snapshot: Snapshot) -> list[Any]:
        if not self._is_attached and not connection.is_pooled:
            attach = Call("attach_worker", worker_id=self.worker_id)
            [(self._is_attached,)] = connection.rows(attach.statement, attach.parameters)
        heartbeat = Call(
            "heartbeat",
            worker_id=self.worker_id,
            runs=to_json({each: run.token for each, run in snapshot.runs.items()}),
            is_attached=self._is_attached,
        )
        return connection.rows(heartbeat.statement, heartbeat.parameters)

    def _start_again(self, snapshot: Snapshot) -> None:
        logger.warning("this worker was judged dead, so it drops its runs and registers again")
        for run in snapshot.runs.values():
            run.lose()
        worker_id = _new_id()
        # Naming the version keeps this from counting as a launch, which would make it the latest.
        self._link.call(self._registration(worker_id, self.version))
        self.worker_id, self._is_attached = worker_id, False


def _new_id() -> str:
    return secrets.token_hex(8)
