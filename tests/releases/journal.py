"""What really ran, in a file that workers append to, and the gate that holds steps in flight."""

import json
from typing import NamedTuple


class Entry(NamedTuple):
    """One execution of a step or, with no `step_id`, one pass through a place in a body."""

    workflow_id: str
    label: str
    step_id: int | None
    attempt: int | None
    key: str
    release: str


class Journal:
    def __init__(self, directory):
        self.directory = directory
        self._file, self._gate = directory / "journal", directory / "gate"
        self._file.touch()

    def write(self, entry):
        with self._file.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def read(self, workflow_id=None):
        """Every entry, or those of one workflow and its descendants."""
        entries = [Entry(*json.loads(line)) for line in self._file.read_text().split("\n")[:-1]]
        return [e for e in entries if workflow_id is None or descends(e.workflow_id, workflow_id)]

    def steps(self, workflow_id=None):
        return [entry for entry in self.read(workflow_id) if entry.step_id is not None]

    def labels(self, workflow_id):
        return {entry.label for entry in self.read(workflow_id)}

    def open_gate(self):
        self._gate.touch()

    def shut_gate(self):
        self._gate.unlink()

    def is_gate_open(self):
        return self._gate.exists()


def descends(workflow_id, ancestor_id):
    return workflow_id == ancestor_id or workflow_id.startswith(f"{ancestor_id}-")
