"""The durable calls that an async body awaits, each carried out on the host loop."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from dbos_pg.core.loops import call_on_loop
from dbos_pg.core.operations import Effect, Operation
from dbos_pg.db.writes import Submit, Write
from dbos_pg.run.context import place
from dbos_pg.run.log import Entry
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import InsideFuture
from dbos_pg.run.scheduler.routing import Router, route

# New calls wait this long for a cancelled step to clean up, which it may never do.
CLEAN_UP_SECONDS = 1


class Execution(InsideFuture):
    """The future that the body awaits, and the effect of awaiting it."""

    __slots__ = ("call", "context", "entry", "executions", "on_heard", "operation", "task")
    context: contextvars.Context

    def __init__(self, call: DurableCall, executions: "Executions", router: Router) -> None:
        asyncio.Future.__init__(self, loop=router.loop)
        self.call, self.executions = call, executions
        # None if the outcome comes from the history.
        self.operation: Operation[Any] | None = None
        # Only for as long as it does something other than write.
        self.task: asyncio.Task[None] | None = None
        self.entry: Entry | None = None
        self.on_heard: Callable[[], None] | None = None

    def perform(self) -> Any:
        raise NotImplementedError("only async bodies have a log")

    def perform_async(self) -> "Execution":
        return self

    def set_result(self, recorded: Any, /) -> None:
        del self.executions.awaited[_record_id(self.call)]
        self.entry = None
        super().set_result(recorded)
        if self.on_heard is not None:
            self.on_heard()

    def cancel(self, msg: Any = None) -> bool:
        if not super().cancel(msg):
            return False
        self.executions.on_cancel(self)
        return True

    def on_never_begun(self, task: object) -> None:
        self.executions.on_never_begun(self)


class Executions:
    def __init__(self, run: Run, router: Router, on_end: Callable[[bool], None]) -> None:
        """`on_end` is told whether it has a step of the loop to itself."""
        self._run, self._router, self._on_end = run, router, on_end
        # By the id of the record that holds, or will hold, the outcome.
        self.awaited: dict[int, Execution] = {}
        self.held: dict[Execution, None] = {}
        self.running: dict[DurableCall, Execution] = {}
        # Calls with a record in the history that the body cancelled before it heard it.
        self.cancelled: dict[int, DurableCall] = {}
        # Cancelled calls that are still at work: steps, with since when, and writes.
        self._cleaning_up: dict[Execution, float] = {}
        self.settling: set[Execution] = set()
        self._first: list[Execution] = []

    def add(self, call: DurableCall, operation: Operation[Any] | None) -> Execution:
        execution = Execution(call, self, self._router)
        self.awaited[_record_id(call)] = execution
        if operation is not None:
            self._hold(execution, operation, contextvars.copy_context())
            if call.goes_first:
                self._first.append(execution)
        return execution

    def on_cancel(self, execution: Execution) -> None:
        call = execution.call
        del self.awaited[_record_id(call)]
        if self._run.has_ended:
            return
        if execution in self._first:
            return
        if execution in self.held:
            del self.held[execution]
        elif call not in self.running:
            if execution.entry is None:
                self.cancelled[_record_id(call)] = call
            else:
                self.undo(call)
        elif execution.entry is None and execution.task is not None:
            self._cleaning_up[execution] = time.monotonic()
            execution.task.cancel()
        else:
            # A write that has been sent cannot be called back.
            self.settling.add(execution)

    def undo(self, call: DurableCall) -> None:
        """The body never hears this call's record, so a message in it goes back."""
        if call.undo is not None:
            execution = Execution(call, self, self._router)
            self._hold(execution, self._undoing(call), contextvars.Context())
            self.settling.add(execution)

    def start_held(
        self, *, only_undoing: bool, only: Container[Execution] | None = None
    ) -> float | None:
        """Cancelled calls end first, so that a message is back before the next `recv` looks.

        Gives the seconds after which to ask again, unless one of them ends sooner.
        """
        wait = 0.0
        if self._cleaning_up:
            wait = max(self._cleaning_up.values()) + CLEAN_UP_SECONDS - time.monotonic()
        if only_undoing or self.settling or wait > 0:
            starting = [each for each in self.settling if each in self.held]
        elif self._first and not self._run.suspension.is_draining:
            starting = [each for each in self._first[:1] if each in self.held]
        else:
            starting = [each for each in self.held if only is None or each in only]
            self._run.cancel_request.is_recovering = False
        for execution in starting:
            self.start(execution)
        return wait if wait > 0 and self.held else None

    def start(self, execution: Execution) -> None:
        suspension = self._run.suspension
        del self.held[execution]
        self.running[execution.call] = execution
        suspension.count_work(1)
        if suspension.is_draining and execution not in self.settling:
            execution.operation = suspension.pause_if_draining()
        self._go_on(execution, None, None)

    def close(self) -> None:
        for execution in list(self.awaited.values()):
            execution.cancel()
        self.held.clear()
        for call in list(self.running):
            # The winner keeps its turn, and no body is left to cancel those that wait for it.
            if call.race is not None and call.race.turn.locked():
                self._cancel_task_of(call)

    def let_go(self) -> None:
        del self._run, self._on_end

    def _hold(
        self, execution: Execution, operation: Operation[Any], context: contextvars.Context
    ) -> None:
        context.run(_leave_body)
        execution.operation, execution.context = operation, context
        self.held[execution] = None

    def _undoing(self, call: DurableCall) -> Operation[None]:
        run = self._run
        yield from run.unrefused(run.write("perform_steps", call.item(**call.undo or {})))

    # Most of a call's life is spent waiting for a write, which needs no task.

    def _go_on(self, execution: Execution, result: Any, error: BaseException | None) -> None:
        effect = execution.context.run(self._resume, execution, result, error)
        if effect is not None:
            work = self._perform(execution, effect)
            task = self._router.create_task(work, context=execution.context)
            if execution.task is None and not task.done():
                execution.task = task
                task.add_done_callback(execution.on_never_begun)

    async def _perform(self, execution: Execution, effect: Effect | None) -> None:
        if execution.task is not None:
            execution.task.remove_done_callback(execution.on_never_begun)
        execution.task = asyncio.current_task()
        while effect is not None:
            result = error = None
            try:
                result = await effect.perform_async()
            except GeneratorExit:
                raise
            except BaseException as raised:
                error = raised
            effect = self._resume(execution, result, error)
        execution.task = None
        if execution.call not in self.running:
            self._on_end(False)
        if (
            isinstance(error, KeyboardInterrupt)
            and self._router.loop is self._run.host.callers_loop
        ):
            raise error

    def on_never_begun(self, execution: Execution) -> None:
        execution.task = None
        self._go_on(execution, None, asyncio.CancelledError())
        self._on_end(True)

    def _on_answer(self, execution: Execution, write: Write) -> None:
        self._go_on(execution, write.value, write.error)
        if execution.call not in self.running:
            self._on_end(True)

    def _resume(
        self, execution: Execution, result: Any, error: BaseException | None
    ) -> Effect | None:
        """Gives the operation's next effect, unless that is a write or there is none."""
        operation = execution.operation
        assert operation is not None
        try:
            effect = operation.send(result) if error is None else operation.throw(error)
            if execution.entry is None and execution in self.settling and execution.cancelled():
                # Its write has recorded nothing, so now it can be stopped.
                self.settling.remove(execution)
                effect = operation.throw(asyncio.CancelledError())
        except StopIteration as stop:
            if execution.entry is not None:
                execution.entry.written = stop.value
        except BaseException as raised:
            if not (isinstance(raised, asyncio.CancelledError) and execution.cancelled()):
                self._run.crash(raised)
        else:
            if type(effect) is not Submit:
                return effect
            on_answer = partial(self._on_answer, execution, effect.write)
            effect.write.on_settled(partial(call_on_loop, self._router.loop, on_answer))
            effect.writer.submit(effect.write, may_wait=effect.may_wait)
            return None
        self._finish(execution)
        return None

    def _finish(self, execution: Execution) -> None:
        call = execution.call
        del self.running[call]
        execution.operation = None
        if call.goes_first:
            self._first.remove(execution)
        if execution in self.settling:
            self.settling.remove(execution)
            if execution.entry is not None:
                self.undo(call)
        self._cleaning_up.pop(execution, None)
        self._run.suspension.count_work(-1)
        if call.race is not None and self._run.has_ended:
            # A loser that never ends would hold the slot of a cancelled workflow.
            for rival in call.race.calls:
                self._cancel_task_of(rival)

    def _cancel_task_of(self, call: DurableCall) -> None:
        if call in self.running and (task := self.running[call].task) is not None:
            task.cancel()


def _record_id(call: DurableCall) -> int:
    return call.step_id if call.recorded is None else call.recorded.step_id


def _leave_body() -> None:
    route.set(None)
    place.set(None)
