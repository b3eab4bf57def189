"""A worker's hold on one workflow: the writes that present its token, and the ways that it ends."""

import asyncio
import logging
import threading
from typing import Any, NoReturn, Protocol

from dbos_pg.core.arguments import storable
from dbos_pg.core.operations import Effect, Operation, just
from dbos_pg.core.timers import Timer
from dbos_pg.db.writes import Answer, Item, Submit, Write
from dbos_pg.errors import DBOSError, NotLaunched, WorkerUnknown
from dbos_pg.run.host import Host
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.suspension import Suspension

logger = logging.getLogger("dbos_pg")


class RunEnded(asyncio.CancelledError):
    """Stops a body. A CancelledError, so that tasks which it passes through end quietly."""


class Attempt(Protocol):
    """A step's body while it runs."""

    is_preemptible: bool
    number: int
    # On the monotonic clock.
    started_at: float

    @property
    def call(self) -> DurableCall: ...

    @property
    def yields_to_cancel(self) -> bool:
        """True if a cancel with a grace need not wait for it."""

    def abandon(self) -> None: ...

    def store_progress(self, *, is_last: bool) -> Write | None: ...


class Ownership:
    suspension: Suspension
    deadline: Timer | None = None
    has_ended = is_abandoned = False
    # How it ended.
    last_write: Write | None = None
    error: BaseException | None = None

    def __init__(self, host: Host, workflow_id: str, token: str) -> None:
        self.host, self.workflow_id, self.token = host, workflow_id, token
        self.attempts: set[Attempt] = set()
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return f"workflow {self.workflow_id!r} (run {self.token})"

    def check(self) -> None:
        if self.has_ended:
            self.stop_body()

    def stop_body(self) -> NoReturn:
        raise RunEnded(f"{self} has ended")

    def own(self, function: str, item: Item, size: int = 0) -> Write:
        """A write that presents this run's token."""
        return Write(function, self.signed(item), size)

    def signed(self, item: Item) -> Item:
        item["workflow_id"], item["token"] = self.workflow_id, self.token
        return item

    def write(
        self, function: str, item: Item, size: int = 0, *, may_wait: bool = False
    ) -> Operation[Answer]:
        """Send a write that records no outcome. Raises SQL's refusal."""
        self.check()
        return self.answer(Submit(self.host.writer, self.own(function, item, size), may_wait))

    def answer(self, write: Effect) -> Operation[Answer]:
        return self.answer_of(just(write))

    def answer_of(self, writing: Operation[Answer]) -> Operation[Answer]:
        """Gives the verdict, or raises SQL's refusal. Being fenced, or failing, ends the run."""
        try:
            answer = yield from writing
        except (NotLaunched, WorkerUnknown):
            answer = ("fenced", None)
        except DBOSError:
            raise
        except Exception as error:
            self.crash(error)
        if not self.has_ended and answer[0] == "fenced":
            self.lose()
        self.check()
        return answer

    def unrefused(self, writing: Operation[Answer]) -> Operation[Answer]:
        """For a write that SQL has no cause to refuse, so that a refusal is a failure of ours."""
        try:
            return (yield from writing)
        except DBOSError as error:
            self.crash(error)
            self.stop_body()

    # The ways out

    @property
    def has_outcome(self) -> bool:
        return self.last_write is not None and self.last_write.function == "finish_workflows"

    def hand_over(self, frontier: Item | None = None) -> None:
        if self._release("handed_over", frontier=frontier):
            self._report(logging.DEBUG, "is left for another worker")

    def park(self, reason: str, cause: str = "parked") -> NoReturn:
        if self._release(cause, storable(reason)):
            self._report(logging.ERROR, "is parked: %s", reason)
        self.stop_body()

    def doubt(self, difference: str) -> None:
        """The code seems to have changed, in a way that some programs rely on."""
        if self.host.is_strict:
            self.park(difference, cause="diverged")
        self._report(logging.WARNING, "goes on, though %s. strict=True would park it", difference)

    def replay_again(self, **item: Any) -> NoReturn:
        """Hand it over, with a correction to its history."""
        self._release("handed_over", **item)
        self.stop_body()

    def crash(self, error: BaseException) -> None:
        if self._release("crashed", error=error):
            self._report(logging.ERROR, "stopped, and will be recovered", exc_info=error)

    def lose(self) -> None:
        if self.end(None):
            self._report(logging.INFO, "was cancelled or taken over")

    def expire_in(self, milliseconds: int) -> None:
        if not self.has_ended:
            self.deadline = self.host.timers.after(milliseconds / 1000, self.expire)

    def expire(self) -> None:
        if self._release("expired"):
            self._report(logging.INFO, "passed its deadline")
        self.abandon()

    def abandon(self) -> None:
        """Stop at once, without waiting for running steps."""
        self.is_abandoned = True
        self.end(None)
        for attempt in list(self.attempts):
            attempt.abandon()
        self._on_end()

    def end(self, last_write: Write | None, error: BaseException | None = None) -> bool:
        """The one way out. False if the run had ended already."""
        with self._lock:
            if self.has_ended:
                return False
            self.last_write, self.error, self.has_ended = last_write, error, True
        if self.deadline is not None:
            self.deadline.cancel()
        if last_write is not None:
            # Ahead of the write that gives up the token.
            for attempt in list(self.attempts):
                attempt.store_progress(is_last=True)
        self.host.let_go(self, last_write)
        for attempt in list(self.attempts):
            if attempt.is_preemptible:
                attempt.abandon()
        self.suspension.look_again()
        self._on_end()
        return True

    def _on_end(self) -> None:
        """Stop a body that would not notice by itself."""

    def _release(
        self, cause: str, reason: str | None = None, error: BaseException | None = None, **more: Any
    ) -> bool:
        item = {"cause": cause, "reason": reason, **more}
        return self.end(self.own("release_workflows", item), error)

    def _report(self, level: int, message: str, *args: object, **options: Any) -> None:
        if not self.host.only_replays:
            logger.log(level, f"workflow %r {message}", self.workflow_id, *args, **options)
