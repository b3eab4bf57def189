"""A workflow's buttons. Each calls one SQL function, and goes to a page that says what happened."""

from starlette.responses import Response

from dbos_pg.db.calls import (
    ALREADY_FORKED,
    BACKING_OFF,
    CHILDREN_LEFT,
    FORGOT_LATER_STEPS,
    PAST_THE_END,
    UNCHANGED,
)
from dbos_pg.ui import hints
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store
from dbos_pg.ui.wording import status

OUTCOMES = {
    "cancelled": "Cancelled.",
    "resumed": "Resumed: it goes on from its recorded steps.",
    "retried": "Retried: it runs again from the step that failed.",
    "forked": "Forked. This is the copy.",
    "already_finished": "Nothing changed: it had already finished.",
    "not_failed": "Nothing changed: it is no longer in error.",
    "not_stopped": "Nothing changed: it is no longer cancelled or parked.",
    "would_repeat": "Nothing changed: a retry would repeat steps that succeeded.",
    # A warning takes the place of the outcome.
    UNCHANGED: "Nothing was started: this fork already existed, and was made with other settings.",
    CHILDREN_LEFT: "Some of its children stay cancelled, and it gets an error if it awaits one.",
    BACKING_OFF: "Resumed, but a step is still backing off.",
    PAST_THE_END: "Forked from past the last step, so this copy runs no recorded step again.",
    FORGOT_LATER_STEPS: "Retried. What ran after the failure is forgotten, but not reversed.",
    ALREADY_FORKED: "Started, though a fork existed already, so the work may be done twice.",
}


def cancel(visit: Visit, store: Store) -> Response:
    children = visit.text("children") is not None
    return _overtaken(visit, store, children) or _apply(
        visit, store, "cancel_workflow", children=children
    )


def resume(visit: Visit, store: Store) -> Response:
    children = visit.text("children") is not None
    return _overtaken(visit, store, children) or _apply(
        visit, store, "resume_workflow", only_stopped=True, children=children
    )


def retry(visit: Visit, store: Store) -> Response:
    return _overtaken(visit, store, children=True) or _apply(visit, store, "retry_workflow")


def fork(visit: Visit, store: Store) -> Response:
    if refusal := _overtaken(visit, store, children=False):
        return refusal
    [(fork_id,)] = store.call(
        "fork_workflow",
        workflow_id=visit.required("id"),
        start_step=visit.position("start_step"),
        new_workflow_id=visit.typed("new_id"),
        version=visit.typed("version"),
    )
    return _report(visit, store, fork_id, "forked")


def follow_hint(visit: Visit, store: Store) -> Response:
    """Runs the engine's own text, never the form's, and only while the engine still advises it."""
    workflow_id, shown = visit.required("id"), visit.required("hint")
    explanation = store.call("explain_workflow", workflow_id=workflow_id)
    button = _advised(explanation, shown, store.schema)
    if button is None:
        # The overview names the oldest in a line, which may have moved on while the line remains.
        button = _advised(store.query("select hint from dbos.problems"), shown, store.schema)
        if button and button.is_on_workflow:
            button = None
    if button is None:
        return visit.done(
            "Nothing was done: that advice no longer holds.", "/workflow", id=workflow_id
        )
    if button.is_on_workflow and (refusal := _overtaken(visit, store, button.locks_family)):
        return refusal
    store.run(button.statement)
    banner = store.with_warnings(f"Done: {button.label.lower()}.")
    return visit.done(banner, "/workflow", id=workflow_id)


def _advised(rows: list[Row], digest: str, schema: str) -> hints.Button | None:
    buttons = filter(None, (hints.button(row.hint, schema) for row in rows))
    return next((each for each in buttons if each.digest == digest), None)


def has_changed(
    visit: Visit, store: Store, kind: str, subject: str, children: bool = False
) -> bool:
    """Holds the subject as it is until the request ends. A script need not say what it saw."""
    if (seen := visit.text("seen")) is None:
        return False
    [(is_unchanged,)] = store.call(
        "lock_if_unchanged", subject_kind=kind, subject=subject, stamp=seen, children=children
    )
    return not is_unchanged


def _overtaken(visit: Visit, store: Store, children: bool) -> Response | None:
    workflow_id = visit.required("id")
    if not has_changed(visit, store, "workflow", workflow_id, children):
        return None
    [row] = store.query("select status from dbos.find_workflows(array[%s])", workflow_id)
    banner = (
        "Nothing was done: it has changed since the page was drawn. "
        f"Its status is now {status(row.status)}."
    )
    return visit.done(banner, "/workflow", id=workflow_id)


def _apply(visit: Visit, store: Store, function: str, **arguments: object) -> Response:
    workflow_id = visit.required("id")
    [(outcome,)] = store.call(function, workflow_id=workflow_id, **arguments)
    return _report(visit, store, workflow_id, outcome)


def _report(visit: Visit, store: Store, workflow_id: str, outcome: str) -> Response:
    word = next((code for code in reversed(store.warnings) if code in OUTCOMES), outcome)
    # The word is in the address for scripts, which keep no cookies.
    return visit.done(OUTCOMES.get(word, word), "/workflow", id=workflow_id, done=word)
