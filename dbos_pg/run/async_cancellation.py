"""Raises CancelRequested in an async body.

New calls are held back until the running steps have been heard. Then a call of the run's own
records the place in the log. On hearing that, each task gets the error and the unheard calls are
cancelled, but for what is under `asyncio.shield`.
"""

import asyncio
import contextvars
from typing import Any

from dbos_pg.errors import CancelRequested
from dbos_pg.run.cancel_request import cancel_error
from dbos_pg.run.executions import Execution, Executions
from dbos_pg.run.history import CANCEL_REQUESTED, Recorded
from dbos_pg.run.log import Log
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import Blocked
from dbos_pg.run.scheduler.scheduler import Scheduler
from dbos_pg.run.scheduler.tasks import BodyTask, CallTask, Lane


class Interruption:
    # From when its call is numbered until the body has been told.
    _is_under_way = False

    def __init__(
        self, run: Run, scheduler: Scheduler, log: Log, executions: Executions, task: BodyTask
    ) -> None:
        self._run, self._scheduler, self._log = run, scheduler, log
        self._executions, self._task = executions, task
        self._lane = Lane("cancel")
        self._told: list[BodyTask] = []

    @property
    def unfinished_tasks(self) -> list[BodyTask]:
        """Those that were told and still clean up, which a `gather` does not wait for."""
        return [each for each in self._told if each in self._scheduler.tasks.all]

    @property
    def holds_calls(self) -> bool:
        run = self._run
        is_due = self._is_under_way or run.cancel_request.is_pending
        return is_due and not run.suspension.is_draining

    def spared(self) -> set[Execution]:
        """The new calls that start before the body is told."""
        request, shielded = self._run.cancel_request, _awaited_by(self._shielded_tasks())
        return {e for e in self._executions.held if request.spares(e.call) or e in shielded}

    def begin_if_quiet(self) -> None:
        run, executions, request = self._run, self._executions, self._run.cancel_request
        waits = run.suspension.waits()
        may_stop = {wait.call for wait in waits if request.cuts_short(wait)}
        may_stop |= {each.call for each in list(run.attempts) if each.yields_to_cancel}
        if (
            not (self._is_under_way or self._log.line or executions.settling)
            and may_stop.issuperset(executions.running)
            and not self.spared()
            and not self._is_body_outside()
        ):
            call = self._number()
            execution = executions.add(call, run.record_cancel(call))
            execution.on_heard = self._tell_body
            executions.start(execution)

    def expect(self, recorded: Recorded) -> None:
        """In a replay, makes the call once the body has got as far as it had."""
        has_arrived = self._run.numbering.next_step_id >= recorded.step_id
        if has_arrived and not self._is_under_way and not self._is_body_outside():
            self._executions.add(self._number(), None).on_heard = self._tell_body

    def _is_body_outside(self) -> bool:
        """A replay could not tell how far it had got with that."""
        return self._task.stepper in self._scheduler.tasks.blocked(Blocked.OUTSIDE)

    def _number(self) -> DurableCall:
        self._is_under_way = True
        return self._run.numbering.take(self._lane, CANCEL_REQUESTED, "builtin", 1, False, ())

    def _tell_body(self) -> None:
        self._is_under_way = False
        self._scheduler.call_soon(self._cancel, (), contextvars.Context())

    def _cancel(self) -> None:
        run = self._run
        run.cancel_request.was_raised = True
        shielded = self._shielded_tasks()
        unheard = set(self._executions.awaited.values()) - _awaited_by(shielded)
        tasks = sorted(self._scheduler.tasks.all - shielded, key=hash)
        for group in _groups_around(tasks):
            group._errors = _ErrorsButCancels(group._errors)
        for task, cancellations in [(task, task.cancelling()) for task in tasks]:
            task.stepper.interruption = cancel_error(run.workflow_id)
            # One that its parent has just cancelled needs no more.
            if task.cancelling() == cancellations:
                task.cancel()
        self._told = [each for each in tasks if each is not self._task]
        for task in self._told:
            # A task of one call shares its parent's lane, and has nothing to clean up.
            if not isinstance(task, CallTask):
                task.stepper.must_end = task.stepper.lane.is_cleaning_up = True
        for execution in sorted(unheard, key=_step_id):
            run.started.pop(execution.call, None)
            execution.cancel()

    def _shielded_tasks(self) -> set[BodyTask]:
        tasks = self._scheduler.tasks.all
        given = {each for each in tasks if each.stepper.is_shielded}
        lanes = {each.stepper.lane for each in given if not isinstance(each, CallTask)}
        return given | {t for t in tasks if not lanes.isdisjoint(t.stepper.lane.with_ancestors())}


class _ErrorsButCancels(list[BaseException]):
    """Before Python 3.13, a TaskGroup would wrap our error, and no handler would match it."""

    def append(self, error: BaseException) -> None:
        if not isinstance(error, CancelRequested):
            super().append(error)


def _groups_around(tasks: list[BodyTask]) -> set[Any]:
    """The open task groups. asyncio has no public way to ask for them."""
    found: list[object] = []
    for task in tasks:
        found += (getattr(each, "__self__", None) for each, _ in task._callbacks or ())
        coroutine = task.get_coro()
        while (frame := getattr(coroutine, "cr_frame", None)) is not None:
            found += frame.f_locals.values()
            coroutine = coroutine.cr_await
    groups = {each for each in found if issubclass(type(each), asyncio.TaskGroup)}
    return {each for each in groups if vars(each).get("_errors") is not None}


def _awaited_by(tasks: set[BodyTask]) -> set[Any]:
    return {each.stepper.awaited for each in tasks}


def _step_id(execution: Execution) -> int:
    return execution.call.step_id
