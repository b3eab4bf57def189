"""A cancel with a grace, which a body hears once, at a place that is recorded."""

from dbos_pg.errors import CancelRequested
from dbos_pg.run.history import REPLY
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.suspension import Wait


class Interrupted(BaseException):
    """Ends the call that a sync body is in, so that it can hear of its cancel there."""


class CancelRequest:
    # True while the workflow's function runs. After that there is nobody to tell.
    is_open = False
    is_known = is_heard = False
    # Unlike `is_heard`, also true in a replay, and only of an async body.
    was_raised = False
    # True until the run makes its first new calls, which an earlier run may have begun.
    is_recovering = True

    def load(self, state: str | None) -> None:
        self.is_known |= state in ("requested", "requested_at_rest")
        self.is_recovering = state != "requested_at_rest"

    @property
    def is_pending(self) -> bool:
        return self.is_known and self.is_open and not self.is_heard

    def spares(self, call: DurableCall) -> bool:
        """A step that was cut off may have had its effect, and a handler may be undoing one.

        An asker is owed the reply to what has been done.
        """
        is_owed = call.goes_first or call.is_in_handler or call.name == REPLY
        return is_owed or (self.is_recovering and call.kind == "step")

    def cuts_short(self, wait: Wait) -> bool:
        return not (wait.timer_kind == "retry" and wait.call and wait.call.is_in_handler)


def cancel_error(workflow_id: str) -> CancelRequested:
    return CancelRequested(f"workflow {workflow_id!r} was asked to cancel")


def is_cancel(error: Exception) -> bool:
    """A task group wraps what its block raises."""
    if isinstance(error, ExceptionGroup):
        return all(map(is_cancel, error.exceptions))
    return isinstance(error, CancelRequested)
