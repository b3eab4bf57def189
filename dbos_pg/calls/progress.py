"""`report_progress`, and the calls inside a step that have no progress of their own."""

import functools
import logging
from contextvars import ContextVar
from typing import Any, NamedTuple

from dbos_pg.calls.attempt import StepAttempt
from dbos_pg.calls.nesting import Outermost
from dbos_pg.core.operations import Effect
from dbos_pg.errors import InvalidArgument
from dbos_pg.run.context import place, runs_in_body

logger = logging.getLogger("dbos_pg")

_enclosing: ContextVar[StepAttempt | None] = ContextVar("dbos_pg enclosing step", default=None)


def report_progress(value: Any = None) -> None:
    """Say how far a step has got, for its next attempt to find in `step_status().progress`.

    It never waits: the latest value is stored about once a second. With no value it only resets
    the `stall_timeout`. Outside a workflow it does nothing.
    """
    here = place.get()
    if Outermost.around_caller() or (here is not None and _is_transaction(here)):
        raise InvalidArgument(
            "report_progress was called in a transaction, whose work may yet be rolled back. "
            "Call the transaction from a step, and report there once it has returned"
        )
    if isinstance(here, StepAttempt):
        if here.abandoned.is_settled:
            here.check()
        here.progress.report(None if is_nested(here) else value)
    elif here is not None:
        raise InvalidArgument(
            "report_progress belongs in a step. A workflow's body goes on from its recorded steps "
            "by itself, and can show how far it is with set_event"
        )
    elif runs_in_body:
        _warn_of_stray_report()


def is_nested(attempt: StepAttempt) -> bool:
    return _enclosing.get() is attempt


class NestedStep(NamedTuple):
    """A step that another calls. Several would take each other's progress for their own."""

    attempt: StepAttempt
    body: Effect

    def perform(self) -> Any:
        token = _enclosing.set(self.attempt)
        try:
            return self.body.perform()
        finally:
            _enclosing.reset(token)

    async def perform_async(self) -> Any:
        token = _enclosing.set(self.attempt)
        try:
            return await self.body.perform_async()
        finally:
            _enclosing.reset(token)


def _is_transaction(here: object) -> bool:
    return isinstance(here, StepAttempt) and here.call.kind == "transaction"


@functools.cache
def _warn_of_stray_report() -> None:
    logger.warning(
        "report_progress was called outside any workflow, and does nothing there. If a step "
        "started this thread, run its work under contextvars.copy_context().run"
    )
