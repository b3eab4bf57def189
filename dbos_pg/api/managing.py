"""The methods that forward to the SQL functions for operators."""

from dbos_pg.api.gateway import Gateway
from dbos_pg.core.arguments import require_string, require_text
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call
from dbos_pg.steps.faces import faces


class Managing(Gateway):
    def _cancel_workflow(self, workflow_id: str) -> Operation[str]:
        """Cancel a workflow. Returns "cancelled", or "already_finished"."""
        require_string(workflow_id=workflow_id)
        call = Call("cancel_workflow", workflow_id=workflow_id)
        return self._forward("cancelWorkflow", call, str)

    def _resume_workflow(self, workflow_id: str, *, queue: str | None = None) -> Operation[str]:
        """Put a workflow back on its queue. Returns "resumed", or "already_finished"."""
        require_string(workflow_id=workflow_id)
        require_text(queue=queue)
        call = Call("resume_workflow", workflow_id=workflow_id, queue_name=queue)
        return self._forward("resumeWorkflow", call, str)

    cancel_workflow, cancel_workflow_async = faces(_cancel_workflow)
    resume_workflow, resume_workflow_async = faces(_resume_workflow)
