"""A record of what really ran, kept in files so that it owes nothing to the engine."""

import asyncio
import json
import time
import uuid
from dataclasses import dataclass

import dbos_pg as dbos
from tests.support.waiting import wait_until


@dataclass(frozen=True)
class Entry:
    id: str
    worker: str
    event: str
    workflow_id: str | None
    detail: object


class Ledger:
    """Shared by processes. A test can also hold a worker at an event, until it lets it go."""

    def __init__(self, directory):
        self.directory = directory
        self._file = directory / "ledger"
        self._file.touch()

    def record(self, worker, event, detail=None):
        entry = Entry(uuid.uuid4().hex, worker, event, dbos.workflow_id(), detail)
        # One appending write, so that lines from several processes never mix.
        with self._file.open("ab", buffering=0) as file:
            file.write(json.dumps(vars(entry)).encode() + b"\n")
        return entry

    def entries(self, **wanted):
        whole_lines = self._file.read_text().split("\n")[:-1]
        rows = map(json.loads, whole_lines)
        return [Entry(**row) for row in rows if wanted.items() <= row.items()]

    def wait_for(self, worker, event, count=1):
        wait_until(lambda: len(self.entries(worker=worker, event=event)) >= count)

    def hold(self, worker, event):
        self._gate(worker, event).touch()

    def release(self, worker="*", event="*"):
        for gate in self.directory.glob(self._gate(worker, event).name):
            gate.unlink()

    def wait_while_held(self, worker, event):
        while self._gate(worker, event).exists():
            time.sleep(0.01)

    async def wait_while_held_async(self, worker, event):
        while self._gate(worker, event).exists():
            await asyncio.sleep(0.01)

    def _gate(self, worker, event):
        return self.directory / f"hold.{worker}.{event}"
