"""What code can ask about the workflow and the step that it runs in."""

import uuid

from dbos_pg.calls.attempt import StepAttempt, StepStatus
from dbos_pg.calls.cancellation import CancellationToken
from dbos_pg.calls.progress import is_nested
from dbos_pg.core.promise import Promise
from dbos_pg.run.context import place
from dbos_pg.run.fingerprints import callers_variables


def workflow_id() -> str | None:
    """The id of the current workflow, or None outside one."""
    here = place.get()
    return None if here is None else here.run.workflow_id


def step_status() -> StepStatus | None:
    """The current step's id, attempt, `max_attempts` and `progress`, or None outside a step."""
    here = place.get()
    if not isinstance(here, StepAttempt):
        return None
    return StepStatus(*here.status) if is_nested(here) else here.status


def step_id() -> int | None:
    """The id of the current step, or None outside one."""
    status = step_status()
    return None if status is None else status.step_id


def idempotency_key() -> str:
    """A UUID for an outside service, the same each time that this step of this workflow runs.

    In a workflow's body it stands for the place between two calls. Outside a workflow it is fresh.
    """
    here = place.get()
    if here is None:
        return str(uuid.uuid4())
    if isinstance(here, StepAttempt):
        return here.run.key(*here.asked)
    return here.run.key(None, here.run.site(), callers_variables())


def cancellation_token() -> CancellationToken:
    """The token of the current attempt. Outside a step it never fires."""
    here = place.get()
    return CancellationToken(here.abandoned if isinstance(here, StepAttempt) else Promise())
