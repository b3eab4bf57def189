"""The buttons. Each calls one SQL function, and goes to a page that says what happened."""

from starlette.responses import Response

from dbos_pg.db.calls import (
    ALREADY_FORKED,
    BACKING_OFF,
    CHILDREN_LEFT,
    FORGOT_LATER_STEPS,
    PAST_THE_END,
    UNCHANGED,
)
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

OUTCOMES = {
    "cancelled": "Cancelled.",
    "resumed": "Resumed: it goes on from its recorded steps.",
    "retried": "Retried: it runs again from the step that failed.",
    "forked": "Forked. This is the copy.",
    "already_finished": "Nothing changed: it had already finished.",
    "not_failed": "Nothing changed: it is no longer in error.",
    "not_stopped": "Nothing changed: it is no longer cancelled or parked.",
    # A warning takes the place of the outcome.
    UNCHANGED: "Nothing was started: this fork already existed, and was made with other settings.",
    CHILDREN_LEFT: "Some of its children stay cancelled, and it gets an error if it awaits one.",
    BACKING_OFF: "A step is still backing off. To try it at once: dbos-pg workflow retry-now.",
    PAST_THE_END: "Forked from past the last step, so this copy runs no recorded step again.",
    FORGOT_LATER_STEPS: "Retried. What ran after the failure is forgotten, but not reversed.",
    ALREADY_FORKED: "Started, though a fork existed already, so the work may be done twice.",
}


def cancel(visit: Visit, store: Store) -> Response:
    return _apply(visit, store, "cancel_workflow", children=visit.text("children") is not None)


def resume(visit: Visit, store: Store) -> Response:
    children = visit.text("children") is not None
    return _apply(visit, store, "resume_workflow", only_stopped=True, children=children)


def retry(visit: Visit, store: Store) -> Response:
    return _apply(visit, store, "retry_workflow")


def fork(visit: Visit, store: Store) -> Response:
    [(fork_id,)] = store.call(
        "fork_workflow",
        workflow_id=visit.required("id"),
        start_step=visit.position("start_step"),
        new_workflow_id=visit.typed("new_id"),
        version=visit.typed("version"),
    )
    return visit.redirect("/workflow", id=fork_id, done=_notice(store, "forked"))


def _apply(visit: Visit, store: Store, function: str, **arguments: object) -> Response:
    workflow_id = visit.required("id")
    [(outcome,)] = store.call(function, workflow_id=workflow_id, **arguments)
    return visit.redirect("/workflow", id=workflow_id, done=_notice(store, outcome))


def _notice(store: Store, outcome: str) -> str:
    return next((code for code in reversed(store.warnings) if code in OUTCOMES), outcome)
