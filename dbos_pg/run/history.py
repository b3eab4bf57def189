"""What earlier runs of a workflow recorded, as a claim gives it."""

from typing import Any, NamedTuple

from dbos_pg.db.calls import Call

# Histories of format 1 have no positions. A worker is never given a later format than it reads.
LOG_FORMAT = 3
SLEEP = "DBOS.sleep"
CANCEL_REQUESTED = "DBOS.cancelRequested"
REPLY = "DBOS.reply"
NO_TOPIC = "__null__topic__"
_WAITING_CALLS = {
    "message": ("DBOS.recv",),
    "event": ("DBOS.getEvent",),
    "stream": ("DBOS.readStream",),
    "reply": ("DBOS.getReply",),
    "outcome": ("DBOS.getResult", "DBOS.selectWorkflow"),
}
# The calls that have no effect to lose.
ONLY_WAITING = {SLEEP, *(name for names in _WAITING_CALLS.values() for name in names)}


class Recorded(NamedTuple):
    step_id: int
    name: str
    # None where an official client copied the step into a fork.
    kind: str | None = None
    output: str | None = None
    error: str | None = None
    serialization: str | None = None
    child_id: str | None = None
    attempts: int | None = None
    # True for a sleep whose wake time is still to come.
    is_ahead: bool | None = None
    # Set if the step has no outcome yet, only this many failed attempts.
    failures: int | None = None
    # These two are set in an async body's records, and the position only on an outcome.
    position: int | None = None
    clock_ms: int | None = None
    task: str | None = None
    # Its number among its task's calls, where that is not the step id.
    call_number: int | None = None
    completed_at: int | None = None
    started_at: int | None = None


class Mark(NamedTuple):
    """An entry of the log that is no call's: `timers` fired, or a `restart` by an operator."""

    position: int
    kind: str
    clock_ms: int
    # The timers up to this reading of the clock fired.
    until_ms: int
    # The record that the body had heard last.
    after_position: int | None
    next_step_id: int
    completed_at: int
    seed: str | None = None


class Frontier(NamedTuple):
    """How far the body had got when it last only waited."""

    position: int
    after_position: int | None
    clock_ms: int
    # The calls that were waiting: step id, name, kind, task and call number.
    calls: list[list[Any]]
    timers: int
    completed_at: int


class Waited(NamedTuple):
    """What a call was waiting for when its workflow was last suspended."""

    step_id: int
    kind: str
    id: str
    key: str | None

    @property
    def names(self) -> tuple[str, ...]:
        """The calls that wait for its kind."""
        return _WAITING_CALLS.get(self.kind, ())


class CutOff(NamedTuple):
    """A step that has been given its idempotency key, and has no record."""

    step_id: int
    # More than one if it was renamed meanwhile.
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"step {self.step_id} ({self.names[0]!r}) was in flight with its idempotency key"


class History:
    def __init__(self, given: dict[str, Any]) -> None:
        """Ignores keys and columns that a newer schema adds."""
        # If so, this is only a stand-in, and `Pages` reads the real one.
        self.is_paged = "is_paged" in given
        self.began_at: int = 0 if self.is_paged else given["began_at"]
        self.seed: str = "" if self.is_paged else given["seed"]
        self.now: int = given.get("now") or self.began_at
        self.format: int = given.get("format") or 1
        self.generation: int = given.get("generation") or 0
        self.cancel: str | None = given.get("cancel")
        self.context: str | None = given.get("context")
        # The calls in which a sync body heard of a cancel.
        self.interrupted: set[int] = set()
        self.has_lost_order = bool(given.get("has_lost_order"))
        self.forked_at: int | None = given.get("forked_at")
        self.keys: list[dict[str, Any]] = given.get("keys") or []
        # True if an official client's fork has copied records, and left out what we keep with them.
        self.is_copied = False
        self.records: dict[int, Recorded] = {}
        self.failing: dict[int, Recorded] = {}
        # The calls that a body of format 1 cancelled.
        self.cancelled: set[int] = set()
        for row in given.get("steps") or ():
            recorded = Recorded._make(row[: len(Recorded._fields)])
            if recorded.kind == "cancelled":
                self.cancelled.add(recorded.step_id)
            else:
                entries = self.records if recorded.failures is None else self.failing
                entries[recorded.step_id] = recorded
                self.is_copied |= recorded.kind is None
                if recorded.name == CANCEL_REQUESTED and recorded.output:
                    self.interrupted.add(int(recorded.output))
        # Unrecorded steps that have progress, or must not run again. Each keeps its id and name.
        self.begun: set[int] = set()
        for step_id, name, task, number, *_ in given.get("begun") or ():
            self.begun.add(step_id)
            begun = Recorded(step_id, name, "step", failures=0, task=task, call_number=number)
            self.failing.setdefault(step_id, begun)
        marks, frontier = given.get("marks"), given.get("frontier")
        self.marks = sorted(Mark._make(map(m.get, Mark._fields)) for m in marks) if marks else []
        self.restarts = [each for each in self.marks if each.kind == "restart"]
        self.frontier = Frontier._make(map(frontier.get, Frontier._fields)) if frontier else None
        waits = (Waited._make(row[: len(Waited._fields)]) for row in given.get("waits") or ())
        self.waits = {each.step_id: each for each in waits if self._holds_its_id(each)}
        # By task and call number.
        self.cut_off = self._find_cut_off()

    def _holds_its_id(self, waited: Waited) -> bool:
        """A cancelled call is left out of the next frontier, and another task may take its id."""
        calls = self.frontier.calls if self.frontier else ()
        is_outstanding = self.format == 1 or any(call[0] == waited.step_id for call in calls)
        return is_outstanding and bool(waited.names)

    def _find_cut_off(self) -> dict[tuple[str | None, int], CutOff]:
        found: dict[tuple[str | None, int], CutOff] = {}
        if not self.keys:
            return found
        # A fix may replace a step that is retried, and an official client's rewind leaves the keys
        # of later steps.
        first = self.restarts[-1].next_step_id if self.restarts else 0
        last = max(self.records, default=-1) + 1
        for note in self.keys:
            step_id, place = note["step_id"], (note["task"], note["call_number"])
            is_open = first <= step_id <= last and step_id not in self.records
            if is_open and note["label"] and not note["is_forgotten"]:
                names = found[place].names if place in found else ()
                found[place] = CutOff(step_id, (*names, note["label"]))
        return found

    def is_inherited(self, recorded: Recorded) -> bool:
        """True of a record that a fork has from its source."""
        return self.forked_at is not None and (recorded.completed_at or 0) <= self.forked_at

    @property
    def is_empty(self) -> bool:
        has_calls = self.records or self.failing or self.cancelled or self.waits or self.cut_off
        return not (has_calls or self.marks or self.frontier)

    @property
    def counts_from_one(self) -> bool:
        """True of the official Python SDK's records, which have no kind and no step 0."""
        records = self.records
        return bool(records) and 0 not in records and records[min(records)].kind is None


class Pages:
    """Puts together a history that was too large to come with its claim."""

    input: str | None = None
    # None until the last page is in.
    history: History | None = None

    def __init__(self, workflow_id: str, token: str | None) -> None:
        self._workflow_id, self._token = workflow_id, token
        self._steps: list[Any] = []
        self._next_step_id, self._has_steps = 0, False

    def next_call(self) -> Call:
        return Call(
            "read_history" if self._has_steps else "read_steps",
            workflow_id=self._workflow_id,
            token=self._token,
            from_step_id=self._next_step_id,
        )

    def add(self, rows: list[Any]) -> bool:
        """Takes the rows of `next_call`. False if the workflow is gone, or is another's."""
        if not self._has_steps:
            self._steps += rows
            self._next_step_id = max((row[0] + 1 for row in rows), default=self._next_step_id)
            self._has_steps = not rows
        elif rows:
            self._add_rest(*rows[0])
        else:
            return False
        return True

    def _add_rest(self, input: str | None, page: dict[str, Any], next_step_id: int | None) -> None:
        self._steps += page["steps"] or ()
        if next_step_id is None:
            self.input, self.history = input, History(page | {"steps": self._steps})
        else:
            self._next_step_id = next_step_id


def to_recorded(detail: dict[str, Any]) -> Recorded:
    return Recorded._make(map(detail.get, Recorded._fields))
