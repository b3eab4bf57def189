"""One claim of one workflow: the body's calls, from its replay to its outcome.

`SyncRun` and `AsyncRun` differ in how a body is given the outcomes of its calls.
"""

import hashlib
import logging
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from types import FrameType
from typing import ClassVar, NoReturn, Protocol

from dbos_pg.core.operations import Effect, Operation
from dbos_pg.core.promise import Promise
from dbos_pg.db.writes import Answer, Item, Submit, Write
from dbos_pg.errors import StepBuiltElsewhere
from dbos_pg.payloads import PORTABLE, Format
from dbos_pg.payloads.refusal import describe
from dbos_pg.run.cancel_request import CancelRequest, is_cancel
from dbos_pg.run.clean_up_code import is_cleaning_up
from dbos_pg.run.definition import Definition
from dbos_pg.run.failures import Failure, Failures
from dbos_pg.run.fingerprints import Fingerprint, Site
from dbos_pg.run.history import Frontier, History, Recorded, to_recorded
from dbos_pg.run.host import Host
from dbos_pg.run.keys import Keys
from dbos_pg.run.numbering import Diverged, DurableCall, Numbering
from dbos_pg.run.ownership import Ownership
from dbos_pg.run.scheduler.tasks import Lane
from dbos_pg.run.suspension import Suspension, Wait


class Trace(Protocol):
    """The spans of one run."""

    def begin(self, run: "Run") -> Operation[None]: ...

    def end(self, run: "Run") -> None: ...

    def around_step(
        self, run: "Run", name: str, step_id: int, number: int, body: Effect
    ) -> Effect: ...


# Not an ABC, for which `isinstance` is several times as slow.
class Run(Ownership):
    is_async: bool
    # Added to the item of a record that belongs to a call, but is not the one that the body hears.
    unheard_record: ClassVar[Item] = {}
    # Set by whoever runs the body.
    format: Format
    trace: Trace | None = None
    declined_patches: frozenset[str] = frozenset()
    # Collects the calls that an awaitable numbers while it is built.
    numbered: list[DurableCall] | None = None
    failures: Failures | None = None

    def __init__(
        self, host: Host, definition: Definition, workflow_id: str, token: str, history: History
    ) -> None:
        super().__init__(host, workflow_id, token)
        self.definition = definition
        self.cancel_request = CancelRequest()
        self.load(history)
        # The receives whose messages, if they took any, the body has not been given.
        self.unheard_receives: set[int] = set()
        # Each gives the result of a step that was started beside the body, and not yet asked for.
        self.started: dict[DurableCall, Callable[[], Operation[object]]] = {}
        self.suspension = Suspension(self, working=int(not self.is_async))

    @property
    def run(self) -> "Run":
        return self

    @cached_property
    def drawn_ids(self) -> set[str]:
        """What `uuid()` has given. After a retry it gives others."""
        return set()

    def load(self, history: History) -> None:
        """Only before the body begins."""
        self.history = history
        self.cancel_request.load(history.cancel)
        # An official client's rewind deletes records, and leaves what we keep beside them.
        frontier = history.frontier
        self.frontier = frontier if frontier and self._still_holds(frontier) else None
        self.numbering = Numbering(history, self.frontier.calls if self.frontier else ())

    # The body's side

    @abstractmethod
    def enter_body(self) -> None: ...

    @abstractmethod
    def leave_body(self) -> Operation[None]:
        """The body has returned or raised, and its outcome is about to be recorded."""

    @property
    @abstractmethod
    def is_in_body(self) -> bool:
        """False in a thread that the body spawned, where the order of calls follows timing."""

    @property
    def lane(self) -> Lane:
        return self.numbering.main

    @property
    def is_replaying(self) -> bool:
        return self.numbering.has_more

    @property
    def has_passed_here(self) -> bool:
        """True if an earlier run has left a trace of what it did after this point."""
        return self.numbering.has_more

    @abstractmethod
    def outcome(self, call: DurableCall, operation: Operation[Recorded]) -> Operation[Recorded]:
        """Give the body a call's record. If there is none, `operation` runs and makes it."""

    @abstractmethod
    def start(
        self, call: DurableCall, operation: Operation[Recorded], can_await: bool
    ) -> Callable[[], Operation[Recorded]]:
        """Like `outcome`, but the body goes on, and asks for the record later."""

    def check_builder(self, name: str) -> None:
        self.check()
        if not self.is_in_body:
            raise StepBuiltElsewhere(
                f"{name} was called in a thread or an event loop that {self} spawned, where the "
                "order of calls depends on timing. To run steps side by side, use step.start(...)."
            )

    def number(
        self,
        name: str,
        kind: str = "builtin",
        *,
        count: int = 1,
        has_timer: bool = False,
        former_names: Sequence[str] = (),
        caller: FrameType | None = None,
    ) -> DurableCall:
        """Number a call, and park the workflow if the record has another call there."""
        self.check_builder(name)
        lane = self._lane_for_call(name)
        try:
            call = self.numbering.take(lane, name, kind, count, has_timer, former_names)
        except Diverged as difference:
            self.park(str(difference), cause="diverged")
        if (displaced := self.numbering.displaced_by(call)) is not None:
            self.doubt(f"{displaced}, and is now {name!r}")
        call.is_in_handler = lane.is_cleaning_up = lane.is_for_clean_up or is_cleaning_up(caller)
        if self.failures is not None:
            self.failures.note_call(call, sys.exception())
        if self.numbered is not None:
            self.numbered.append(call)
        return call

    def calls_in_flight(self) -> list[DurableCall]:
        """Those with an effect, whose outcomes the body has not heard."""
        return list(self.started)

    def note_received(self, step_id: int) -> None:
        self.unheard_receives.discard(step_id)

    def raising(self, call: DurableCall, step_id: int, error: Exception) -> Exception:
        """Note that the body is about to be given the error of one of a call's steps."""
        self.failures = self.failures or Failures()
        self.failures.note(error, self._failure_here(step_id, call.lane))
        return error

    def site(self, caller: FrameType | None = None) -> Site:
        has_failed = self.failures is not None and self.failures.has_any
        return Site.of_caller(caller or sys._getframe(1), has_failed)

    def key(self, call: DurableCall | None, site: Site, arguments: object) -> str:
        """The idempotency key of a step, or of the body's place between two calls."""
        if call is None:
            lane = self.lane if self.is_in_body else self.numbering.main
            place = lane.path, lane.calls, ""
        else:
            place = call.lane.path, call.number, call.name
        key, note = self._keys.issue(
            place,
            lambda: Fingerprint.of(site, arguments, self.drawn_ids),
            call.former_names if call else (),
        )
        if note is not None and not self.host.only_replays and (call or not self.is_replaying):
            step_id = self.numbering.next_step_id if call is None else call.step_id
            # Nobody waits for it: it is on its way before any record that follows from the key.
            note |= {"act": "note_key", "step_id": step_id}
            self.host.writer.submit(self.own("perform_steps", note))
        return key

    def now_ms(self) -> int:
        """When the last thing that the body has heard was recorded."""
        return max(self._heard_at(), self._era()[0])

    def draw(self) -> bytes:
        """Random bytes that a replay draws again."""
        lane = self.lane
        lane.draws += 1
        return hashlib.sha256(f"{self._era()[1]} {lane.path} {lane.draws}".encode()).digest()

    # The side of the calls that are being carried out

    def take_position(self, call: DurableCall, item: Item) -> Operation[None]:
        """Take the place in the log of the outcome that `item` is about to record."""
        yield from ()

    def give_up_position(self, call: DurableCall) -> None:
        """The write is known not to have recorded an outcome."""

    def check_wanted(self, call: DurableCall) -> None:
        """Stop a call that the body has cancelled, though its step may have ignored that."""

    def record(
        self,
        call: DurableCall,
        function: str,
        item: Item,
        size: int = 0,
        *,
        may_wait: bool = False,
        prepare: Callable[[Write], None] | None = None,
    ) -> Operation[Answer]:
        """Send the write that may record a call's outcome. Raises SQL's refusal."""
        pause = 0.0
        while True:
            self.check()
            yield from self.take_position(call, item)
            write = self.own(function, item, size)
            write.gives_way, write.is_suspect = self.is_async, pause > 0
            if prepare is not None:
                prepare(write)
            answer = yield from self.answer(Submit(self.host.writer, write, may_wait or pause > 0))
            if answer[0] != "done":
                self.give_up_position(call)
            if answer[0] != "blocked":
                return answer
            pause = min(pause * 2 + 0.002, 1)
            yield Promise[None]().within(pause)

    # A cancel with a grace

    def request_cancel(self) -> None:
        """Called at each heartbeat, until the body has heard."""
        self.cancel_request.is_known = True

    def check_wait(self, wait: Wait) -> None:
        self.check()
        if self.cancel_request.is_known and self.cancel_request.cuts_short(wait):
            self.check_interrupted(wait.call)

    def check_interrupted(self, call: DurableCall | None) -> None:
        """End the call if the body is to hear of its cancel in it."""

    def record_cancel(self, marker: DurableCall, **fields: int) -> Operation[Recorded]:
        self.cancel_request.is_heard = True
        item = marker.item(act="hear_cancel", **fields)
        _, detail = yield from self.unrefused(self.record(marker, "perform_steps", item))
        return to_recorded(detail)

    # Suspension

    @property
    def replay_cost(self) -> int:
        return self.numbering.next_step_id

    @property
    def is_at_rest(self) -> bool:
        return True

    def seconds_to_timer(self) -> float | None:
        return None

    @abstractmethod
    def unload(self) -> None:
        """Suspend the run, unless it turns out to have more to do."""

    # The ways out

    def suspend(self, waits: list[Wait], timers: list[Item], frontier: Item) -> None:
        """While the worker shuts down, this hands the workflow over instead."""
        frontier["calls"] = [wait.call.describe() for wait in waits if wait.call is not None]
        if self.suspension.is_draining:
            # A call that was held back has not begun, so nor has the time of a timer around it.
            self.hand_over(frontier if len(frontier["calls"]) == len(waits) else None)
        elif reasons := timers + [each for wait in waits for each in wait.describe()]:
            item = {"waits": reasons, "frontier": frontier}
            self.end(self.own("suspend_workflows", item, 200 * len(reasons)))

    def succeed(self, output: str) -> None:
        self._require_no_missed_call("returns")
        self.end(self.own("finish_workflows", {"output": output}, len(output)))

    def continue_as_new(self, input: str) -> NoReturn:
        # What an earlier run went on to receive would be lost with the history.
        if (missed := self.numbering.first_missed()) is not None:
            self.park(
                f"step {missed.step_id} was recorded as {missed.name!r}, but the body now "
                "continues as new before it",
                cause="diverged",
            )
        item: Item = {"input": input, "serialization": self.format.tag}
        item["unheard_step_ids"] = sorted(self.unheard_receives)
        self.end(self.own("continue_workflows", item, len(input)))
        self.stop_body()

    def fail(self, error: Exception) -> None:
        # The reason is stored in the clear, and another format may be there to encrypt.
        shown = describe(error) if self.format.tag == PORTABLE else type(error).__name__
        self._require_no_missed_call(f"raises {shown}")
        if is_cancel(error):
            if self._release("cancelled"):
                self._report(logging.INFO, "has cleaned up, and is cancelled")
            return
        item = self.failures.describe(error) if self.failures else {}
        item["error"] = self.format.dump_error(error)
        if self.end(self.own("finish_workflows", item, len(item["error"])), error):
            self._report(logging.INFO, "failed", exc_info=error)

    @abstractmethod
    def _still_holds(self, frontier: Frontier) -> bool: ...

    @abstractmethod
    def _heard_at(self) -> int: ...

    def _require_no_missed_call(self, ending: str) -> None:
        # A loop that ends by the wall clock ends sooner in a replay, so this is not certain.
        if not self.has_ended and (missed := self.numbering.first_missed()) is not None:
            self.doubt(
                f"step {missed.step_id} was recorded as {missed.name!r}, but the body {ending}"
            )
        elif not self.has_ended and (cut_off := self.numbering.take_missed_cut_off()) is not None:
            self.doubt(f"{cut_off}, but the body {ending}")

    def _lane_for_call(self, name: str) -> Lane:
        return self.numbering.main

    def _failure_here(self, step_id: int, lane: Lane) -> Failure:
        return Failure(self.numbering.next_step_id, 0, step_id, lane)

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.workflow_id, self.history.generation, self.history.keys)

    def _era(self) -> tuple[int, str]:
        """A start time and a seed. What follows a retry, a rewind or a fork has new ones."""
        history, step_id = self.history, self.numbering.next_step_id
        if history.is_copied and self.is_replaying:
            self.park("it was forked by a client that drops its time and its random seed")
        for mark in reversed(history.restarts):
            if mark.next_step_id <= step_id:
                return mark.completed_at, str(mark.seed)
        return history.began_at, history.seed
