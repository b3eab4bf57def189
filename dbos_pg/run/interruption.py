"""Raises CancelRequested in an async body.

New calls are held back until the running steps have been heard. Then a call of the run's own
records the place in the log, and on hearing that the body's task and unheard calls are cancelled.
"""

import contextvars

from dbos_pg.run.cancel_request import cancel_error
from dbos_pg.run.executions import Execution, Executions
from dbos_pg.run.history import CANCEL_REQUESTED, Recorded
from dbos_pg.run.log import Log
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import Blocked
from dbos_pg.run.scheduler.scheduler import Scheduler
from dbos_pg.run.scheduler.tasks import BodyTask, Lane


class Interruption:
    # From when its call is numbered until the body has been told.
    _is_under_way = False

    def __init__(
        self, run: Run, scheduler: Scheduler, log: Log, executions: Executions, task: BodyTask
    ) -> None:
        self._run, self._scheduler, self._log = run, scheduler, log
        self._executions, self._task = executions, task
        self._lane = Lane("cancel")

    @property
    def holds_calls(self) -> bool:
        run = self._run
        is_due = self._is_under_way or run.cancel_request.is_pending
        return is_due and not run.suspension.is_draining

    def begin_if_quiet(self) -> None:
        run, executions, request = self._run, self._executions, self._run.cancel_request
        waits = run.suspension.waits()
        may_stop = {wait.call for wait in waits if request.cuts_short(wait)}
        may_stop |= {each.call for each in list(run.attempts) if each.yields_to_cancel}
        if (
            not (self._is_under_way or self._log.line or executions.settling)
            and may_stop.issuperset(executions.running)
            and not any(request.spares(each.call) for each in executions.held)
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
        unheard: list[Execution] = sorted(self._executions.awaited.values(), key=_step_id)
        self._task.interrupt(cancel_error(self._run.workflow_id))
        for execution in unheard:
            self._run.started.pop(execution.call, None)
            execution.cancel()


def _step_id(execution: Execution) -> int:
    return execution.call.step_id
