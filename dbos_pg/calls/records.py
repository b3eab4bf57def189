"""Reading a recorded outcome."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from dbos_pg.core.operations import Operation, drive
from dbos_pg.db.writes import Answer, Item, Write
from dbos_pg.errors import SerializationError
from dbos_pg.payloads import Format, Hint
from dbos_pg.run.history import Recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run

# How long the replay of an async body may hold up its loop for one write.
_LOOP_PATIENCE = 1


class Incomplete(Exception):
    """Reading a record has added to it. The body may have its value once `completed` is stored."""

    def __init__(self, completed: Recorded) -> None:
        self.completed = completed

    def store(self, run: Run) -> Operation[Recorded]:
        yield from run.unrefused(run.write("perform_steps", *self._amendment()))
        return self.completed

    def store_in_turn(self, run: Run) -> Recorded:
        """It blocks, since an await that the first run did not make would reorder the tasks."""
        if not run.is_async:
            return drive(self.store(run))
        write = run.host.writer.submit(run.own("perform_steps", *self._amendment()))
        drive(run.unrefused(run.answer_of(self._briefly(run, write))))
        return self.completed

    def _briefly(self, run: Run, write: Write) -> Operation[Answer]:
        answer: Answer | None = yield write.within(_LOOP_PATIENCE)
        if answer is None:
            run.hand_over()
            run.stop_body()
        return answer

    def _amendment(self) -> tuple[Item, int]:
        step_id, output = self.completed.step_id, str(self.completed.output)
        return {"act": "amend_output", "step_id": step_id, "output": output}, len(output)


def load_outcome(
    format: Format, workflow_id: str, output: str | None, error: str | None, hint: Hint
) -> Any:
    if error is not None:
        raise format.load_error(error)
    return format.load(output, hint, f"the result of workflow {workflow_id!r}")


class StepResult:
    """A step's value, from its body to the workflow's. A first run sees what a replay would."""

    __slots__ = ("_call", "_hint", "_output", "_run", "_value")

    def __init__(self, run: Run, call: DurableCall, hint: Hint) -> None:
        self._run, self._call, self._hint = run, call, hint
        self._output: str | None = None

    def encode(self, result: Any) -> str:
        self._output, self._value = self._run.format.round_trip(result, self._hint)
        return self._output

    def as_recorded(self, item: Item, completed_at: int) -> Recorded:
        call = self._call
        output, error, tag = item.get("output"), item.get("error"), item["serialization"]
        return Recorded(
            call.step_id, call.name, call.kind, output, error, tag, completed_at=completed_at
        )

    def load(self, recorded: Recorded) -> Any:
        if self._output is not None and recorded.output is self._output:
            return self._value
        return replay_step(self._run, self._call, recorded, self._hint)


def replay_step(run: Run, call: DurableCall, recorded: Recorded, hint: Hint) -> Any:
    """Parks the workflow if this code cannot read what an earlier run was given."""
    try:
        format = run.host.formats.get(recorded.serialization)
        if recorded.error is None:
            hint.resolve()
            if hint.has_records:
                return load_for_good(run, partial(_read, run, hint=hint), recorded)
            return format.load(recorded.output, hint)
    except SerializationError as error:
        park_as_unreadable(run, recorded, error)
    raise run.raising(call, recorded.step_id, format.load_error(recorded.error))


def park_as_unreadable(run: Run, recorded: Recorded, error: SerializationError) -> NoReturn:
    run.park(f"the result of step {recorded.step_id} ({recorded.name!r}) is unreadable: {error}")


def raise_if_failed(run: Run, call: DurableCall, recorded: Recorded) -> Recorded:
    if recorded.error is not None:
        error = run.host.formats.get(recorded.serialization).load_error(recorded.error)
        raise run.raising(call, recorded.step_id, error)
    return recorded


def load_value(run: Run, recorded: Recorded, hint: Hint, default: Any = None) -> Any:
    """What somebody else gave. A record with no output is a timeout. Raises Incomplete."""
    if recorded.output is None:
        return default
    return _read(run, recorded, hint)


def load_for_good(run: Run, load: Callable[[Recorded], Any], recorded: Recorded) -> Any:
    """For the body, which reads a record that may be older than its type."""
    try:
        return load(recorded)
    except Incomplete as found:
        incomplete = found
    return load(incomplete.store_in_turn(run))


def _read(run: Run, recorded: Recorded, hint: Hint) -> Any:
    subject = f"step {recorded.step_id} ({recorded.name!r}) of workflow {run.workflow_id!r}"
    format = run.host.formats.get(recorded.serialization)
    value, completed, _ = format.read(recorded.output, hint, subject)
    if completed is not None and not run.host.only_replays:
        raise Incomplete(recorded._replace(output=completed))
    return value
