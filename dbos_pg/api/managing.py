"""The methods that forward to the SQL functions for operators."""

from dbos_pg.api.gateway import Gateway
from dbos_pg.core.arguments import require_text
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.calls import Call
from dbos_pg.errors import InvalidArgument
from dbos_pg.steps.faces import faces


class Managing(Gateway):
    def _cancel_workflow(self, workflow_id: str) -> Operation[str]:
        """Cancel a workflow. Returns "cancelled", or "already_finished"."""
        _require_id(workflow_id)
        call = Call("cancel_workflow", workflow_id=workflow_id)
        return mapped(self._call(call), lambda rows: str(rows[0][0]))

    def _resume_workflow(self, workflow_id: str, *, queue: str | None = None) -> Operation[str]:
        """Put a workflow back on its queue. Returns "resumed", or "already_finished"."""
        _require_id(workflow_id)
        require_text(queue=queue)
        call = Call("resume_workflow", workflow_id=workflow_id, queue_name=queue)
        return mapped(self._call(call), lambda rows: str(rows[0][0]))

    cancel_workflow, cancel_workflow_async = faces(_cancel_workflow)
    resume_workflow, resume_workflow_async = faces(_resume_workflow)


def _require_id(workflow_id: str | None) -> None:
    if workflow_id is None:
        raise InvalidArgument("workflow_id must be a string, not None")
    require_text(workflow_id=workflow_id)
