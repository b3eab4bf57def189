"""Waiting for several workflows: for all of them, or for the first."""

from collections.abc import Iterable
from typing import Any, TypeVar

from dbos_pg.api.handle import WorkflowHandle
from dbos_pg.calls import children
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.calls import Call
from dbos_pg.db.watcher import Condition
from dbos_pg.errors import InvalidArgument
from dbos_pg.payloads import Hint
from dbos_pg.run.run import Run

R = TypeVar("R")


def _join_workflows(
    handles: Iterable[WorkflowHandle[R]], return_exceptions: bool = False, *, type: Any = None
) -> Operation[list[R]]:
    """Wait for every workflow, and give their results in order.

    The first error is raised once all have ended, or with `return_exceptions` stands in the list.
    """
    awaited = _checked(handles)
    if type is not None:
        hint = Hint.of(type)
        awaited = [WorkflowHandle(h._access, h.workflow_id, hint, h._loop) for h in awaited]

    def results(outcomes: list[tuple[Any, bool]]) -> list[R]:
        for value, has_failed in outcomes:
            if has_failed and not return_exceptions:
                raise value
        return [value for value, _ in outcomes]

    if (run := _awaiting_run(awaited)) is None:
        return mapped(_each_outcome(awaited), results)
    return mapped(children.join(run, [(h.workflow_id, h._returns) for h in awaited]), results)


def _select_workflow(handles: Iterable[WorkflowHandle[R]]) -> Operation[WorkflowHandle[R]]:
    """Wait until one of the workflows has ended, and give its handle. The others go on."""
    by_id = {handle.workflow_id: handle for handle in _checked(handles)}
    if not by_id:
        raise InvalidArgument("select_workflow needs at least one handle")
    if (run := _awaiting_run(list(by_id.values()))) is None:
        return _first_to_end(by_id)

    def winner(workflow_id: str) -> WorkflowHandle[R]:
        if workflow_id not in by_id:
            run.park(f"select_workflow has lost its winner, {workflow_id!r}", cause="diverged")
        return by_id[workflow_id]

    return mapped(children.select(run, list(by_id)), winner)


def _checked(handles: Iterable[WorkflowHandle[R]]) -> list[WorkflowHandle[R]]:
    if not isinstance(handles, Iterable):
        raise InvalidArgument(f"expected a list of handles, not {handles!r}")
    given = list(handles)
    for handle in given:
        if not isinstance(handle, WorkflowHandle):
            raise InvalidArgument(f"expected the handles that start() gives, not {handle!r}")
    return given


def _awaiting_run(handles: list[WorkflowHandle[R]]) -> Run | None:
    """The workflow whose body is waiting, unless the handles are all a Client's."""
    places = {access._place() for access in {handle._access for handle in handles}}
    return next((here for here in places if isinstance(here, Run)), None)


def _each_outcome(handles: list[WorkflowHandle[R]]) -> Operation[list[tuple[Any, bool]]]:
    outcomes: list[tuple[Any, bool]] = []
    for handle in handles:
        # A failure to wait is the caller's, and must not pass for the workflow's outcome.
        rows = yield from handle._await_end(None)
        try:
            outcomes.append((handle._load(rows, handle._returns), False))
        except Exception as error:
            outcomes.append((error, True))
    return outcomes


def _first_to_end(by_id: dict[str, WorkflowHandle[R]]) -> Operation[WorkflowHandle[R]]:
    for handle in by_id.values():
        yield from handle._keep_loop_unblocked()
    access = next(iter(by_id.values()))._access
    look = Call("first_finished", workflow_ids=list(by_id))
    endings = [Condition("outcome", each) for each in by_id]
    [(winner,)] = yield from access._wait_for(look, endings, None, lambda rows: rows[0][0])
    return by_id[winner]


join_workflows, join_workflows_async = twins(_join_workflows, can_race=False)
select_workflow, select_workflow_async = twins(_select_workflow)
