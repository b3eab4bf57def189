"""Whether a replayed call waits on the same topic, event, stream or workflow as it did."""

from collections.abc import Sequence

from dbos_pg.db.watcher import Condition
from dbos_pg.run.history import NO_TOPIC, Recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run


def require_same_subject(run: Run, call: DurableCall, conditions: Sequence[Condition]) -> None:
    if not conditions:
        return
    if call.recorded is not None:
        require_same_workflow(run, call.recorded, conditions[0].id)
    elif (waited := run.history.waits.get(call.step_id)) and call.name in waited.names:
        was = Condition(waited.kind, waited.id, waited.key)
        if not any(each._replace(offset=None) == was for each in conditions):
            run.doubt(
                f"step {call.step_id} was waiting for {_describe(was)}, "
                f"and now waits for {_describe(conditions[0])}"
            )


def require_same_workflow(run: Run, recorded: Recorded, workflow_id: str) -> None:
    is_other = recorded.name == "DBOS.getResult" and recorded.child_id not in (None, workflow_id)
    # A body may make the id from its own, which is another in a fork.
    if is_other and not run.history.is_inherited(recorded):
        run.doubt(
            f"step {recorded.step_id} has the result of workflow {recorded.child_id!r}, "
            f"and now asks for that of {workflow_id!r}"
        )


def _describe(condition: Condition) -> str:
    kind, workflow_id, key, _ = condition
    if kind == "reply":
        return f"a reply from {workflow_id!r}"
    if kind == "message":
        return "a message with no topic" if key == NO_TOPIC else f"a message on topic {key!r}"
    return f"workflow {workflow_id!r}" if key is None else f"{kind} {key!r} of {workflow_id!r}"
