"""Durable calls that the engine carries out itself, together with their checkpoints."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dbos_pg.calls.attempt import StepAttempt
from dbos_pg.calls.changed_waits import require_same_subject
from dbos_pg.calls.records import Incomplete, load_for_good, park_as_unreadable, raise_if_failed
from dbos_pg.core.arguments import Duration, to_ms
from dbos_pg.core.operations import Operation
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item
from dbos_pg.errors import DBOSError, InvalidArgument, SerializationError
from dbos_pg.run.history import Recorded, to_recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.suspension import Wait

T = TypeVar("T")


class Act:
    """A numbered call, and the item that asks `perform_steps` for it."""

    def __init__(
        self, run: Run, name: str, act: str, *, has_timer: bool = False, **fields: Any
    ) -> None:
        self.run, self.call = run, run.number(name, has_timer=has_timer)
        self.item = self.call.item(act=act, **fields)

    @classmethod
    def with_timeout(
        cls, run: Run, name: str, act: str, timeout: Duration | None, **fields: Any
    ) -> "Act":
        timeout_ms = None if timeout is None else wait_ms("timeout", timeout)
        return cls(run, name, act, has_timer=True, timeout_ms=timeout_ms, **fields)

    def perform(
        self, *conditions: Condition, size: int = 0, may_wait: bool = False
    ) -> Operation[Recorded]:
        """Give the call's record, making it first if need be, or raise the error that it holds."""
        run, call = self.run, self.call
        require_same_subject(run, call, conditions)
        recorded = yield from run.outcome(call, self._carry_out(conditions, size, may_wait))
        return raise_if_failed(run, call, recorded)

    def receive(self, load: Callable[[Recorded], T], *conditions: Condition) -> Operation[T]:
        """Like `perform`, for a call that gives what somebody else wrote."""
        require_same_subject(self.run, self.call, conditions)
        received = Received(self.run, self.call, load)

        def carry_out() -> Operation[Recorded]:
            return (yield from received.check((yield from self._carry_out(conditions))))

        recorded = yield from self.run.outcome(self.call, carry_out())
        self.run.note_received(recorded.step_id)
        value: T = received.value_of(recorded)
        return value

    def _carry_out(
        self, conditions: Sequence[Condition], size: int = 0, may_wait: bool = False
    ) -> Operation[Recorded]:
        run, call = self.run, self.call
        while True:
            with run.host.engine.watcher.watch(*conditions) as watch:
                try:
                    verdict, detail = yield from run.record(
                        call, "perform_steps", self.item, size, may_wait=may_wait
                    )
                except DBOSError as refusal:
                    return (yield from record_error(run, call, refusal))
                if verdict == "done":
                    return to_recorded(detail)
                yield from run.suspension.wait(Wait(call, watch, conditions, detail))


class Received:
    """A value that somebody else wrote, and that may not fit."""

    def __init__(self, run: Run, call: DurableCall, load: Callable[[Recorded], Any]) -> None:
        self._run, self._call, self._load = run, call, load
        self._loaded: list[Any] = []

    def check(self, recorded: Recorded) -> Operation[Recorded]:
        """One that does not fit is recorded as an error, so that no later code reads otherwise."""
        run = self._run
        try:
            self._loaded = [] if recorded.error is not None else [self._load(recorded)]
        except Incomplete as incomplete:
            return (yield from self.check((yield from incomplete.store(run))))
        except SerializationError as error:
            item = {"act": "reject", "step_id": recorded.step_id, **_as_error(run, error)}
            _, detail = yield from run.unrefused(run.write("perform_steps", item))
            return to_recorded(detail)
        return recorded

    def value_of(self, recorded: Recorded) -> Any:
        raise_if_failed(self._run, self._call, recorded)
        try:
            if self._loaded:
                return self._loaded.pop()
            return load_for_good(self._run, self._load, recorded)
        except SerializationError as error:
            if self._run.has_passed_here:
                park_as_unreadable(self._run, recorded, error)
            # No run went on from it, so the one that took it may have died before it could say so.
            rejected = {"step_id": recorded.step_id, **_as_error(self._run, error)}
            self._run.replay_again(rejected=rejected, reason=str(error))


def wait_ms(argument: str, duration: Duration) -> int:
    """Refused here rather than by SQL, which would record the refusal in place of a wake time."""
    milliseconds = to_ms(argument, duration)
    if milliseconds < 0:
        raise InvalidArgument(f"{argument} must not be negative")
    if milliseconds >= 2**63:
        raise InvalidArgument(f"{argument} is too long: it must fit a bigint of milliseconds")
    return milliseconds


def record_error(
    run: Run, call: DurableCall, error: Exception, offset: int = 0
) -> Operation[Recorded]:
    """Record an error as a call's outcome, and give the record that stands."""
    item = call.item(offset, act="record", kind=call.kind, **_as_error(run, error))
    _, detail = yield from run.unrefused(
        run.record(call, "perform_steps", item, len(item["error"]))
    )
    return to_recorded(detail)


def perform_in_step(
    attempt: StepAttempt, act: str, *, size: int = 0, may_wait: bool = False, **fields: Any
) -> Operation[None]:
    """A write from a step's body: fenced, but with no checkpoint of its own."""
    attempt.check()
    step_id, number, _ = attempt.status
    item = {
        "step_id": step_id,
        "act": act,
        "attempt": number,
        "writer": f"{attempt.run.token}:{number}",
        "write_number": next(attempt.writes),
        **fields,
    }
    yield from attempt.run.write("perform_steps", item, size, may_wait=may_wait)


def _as_error(run: Run, error: Exception) -> Item:
    return {"error": run.format.dump_error(error), "serialization": run.format.tag}
