"""The methods that forward to the SQL functions which change workflows.

A plural maps each id to what happened to it, where the singular raises WorkflowNotFound.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, Unpack

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.rows import StoredMessage, read_rows
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import (
    Duration,
    plain_object,
    require_aware,
    require_count,
    require_known,
    require_string,
    require_text,
    to_interval,
    to_strings,
)
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.calls import NULL, Call, to_json

Ids = Iterable[str]
Outcomes = Operation[dict[str, str]]


class Placement(TypedDict, total=False):
    """Where a workflow goes instead of its former queue and partition."""

    queue: str | None
    partition_key: str | None


class Restart(Placement, total=False):
    version: str | None


class Managing(EngineAccess):
    def _cancel_workflow(
        self, workflow_id: str, *, children: bool = False, grace: Duration | None = None
    ) -> Operation[str]:
        """Cancel a workflow. Returns "cancelled", "already_finished" or, with `grace`, "requested".

        With `grace` its body gets CancelRequested, and has that long to clean up.
        """
        require_string(workflow_id=workflow_id)
        return self._forward("cancelWorkflow", cancellation(workflow_id, grace, children), str)

    def _cancel_workflows(
        self, workflow_ids: Ids, *, children: bool = False, grace: Duration | None = None
    ) -> Outcomes:
        """Cancel workflows and, with `children`, their descendants."""
        if grace is None:
            return self._many("cancel", workflow_ids, children=bool(children))
        call = Call(
            "request_cancels",
            workflow_ids=to_strings("workflow_ids", workflow_ids),
            grace=to_interval("grace", grace),
            children=bool(children),
        )
        return self._forward_plural("cancelWorkflows", call)

    def _delete_workflow(self, workflow_id: str, *, children: bool = False) -> Operation[str]:
        """Delete a workflow in any status, with its steps and messages."""
        return self._one("delete", workflow_id, children=bool(children))

    def _delete_workflows(self, workflow_ids: Ids, *, children: bool = False) -> Outcomes:
        """Delete workflows and, with `children`, their descendants."""
        return self._many("delete", workflow_ids, children=bool(children))

    def _resume_workflow(
        self,
        workflow_id: str,
        *,
        only_stopped: bool = False,
        children: bool = False,
        **to: Unpack[Placement],
    ) -> Operation[str]:
        """Put a workflow back on its queue. Returns "resumed", "not_stopped" or "already_finished".

        Without `only_stopped` it takes a running workflow too, whose step then starts again.
        """
        return self._one("resume", workflow_id, **_resuming(only_stopped, children, to))

    def _resume_workflows(
        self,
        workflow_ids: Ids,
        *,
        only_stopped: bool = False,
        children: bool = False,
        **to: Unpack[Placement],
    ) -> Outcomes:
        """Resume workflows and, with `children`, their cancelled descendants."""
        return self._many("resume", workflow_ids, **_resuming(only_stopped, children, to))

    def _retry_now(self, workflow_id: str) -> Operation[str]:
        """End the back-off of a workflow's steps. Returns "retried", or "not_backing_off"."""
        require_string(workflow_id=workflow_id)
        return self._forward("retryNow", Call("retry_now", workflow_id=workflow_id), str)

    def _retry_workflows_now(self, workflow_ids: Ids) -> Outcomes:
        """Have the steps that are backing off make their next attempt at once."""
        call = Call("retry_workflows_now", workflow_ids=to_strings("workflow_ids", workflow_ids))
        return self._forward_plural("retryWorkflowsNow", call)

    def _retry_workflow(
        self, workflow_id: str, *, force: bool = False, **to: Unpack[Restart]
    ) -> Operation[str]:
        """Run a failed workflow again from the step whose error ended it.

        Without `force`, it refuses to repeat what other tasks of the body did after the failure,
        or an `at_most_once` step.
        """
        return self._one("retry", workflow_id, force=bool(force) or None, **_placed(to, Restart))

    def _retry_workflows(
        self, workflow_ids: Ids, *, force: bool = False, **to: Unpack[Restart]
    ) -> Outcomes:
        """Retry those of the workflows that are in ERROR."""
        return self._many("retry", workflow_ids, force=bool(force) or None, **_placed(to, Restart))

    def _rewind_workflow(
        self, workflow_id: str, start_step: int = 0, **to: Unpack[Restart]
    ) -> Operation[str]:
        """Forget a finished workflow's steps from `start_step` on, and run it again."""
        return self._one("rewind", workflow_id, **_from_step(start_step, to))

    def _rewind_workflows(
        self, workflow_ids: Ids, start_step: int = 0, **to: Unpack[Restart]
    ) -> Outcomes:
        """Rewind those of the workflows that have finished."""
        return self._many("rewind", workflow_ids, **_from_step(start_step, to))

    def _fork_workflow(
        self,
        workflow_id: str,
        start_step: int = 0,
        *,
        new_workflow_id: str | None = None,
        timeout: Duration | None = None,
        **to: Unpack[Restart],
    ) -> Operation[str]:
        """Start a copy that keeps the steps below `start_step`, and return its id."""
        require_text(new_workflow_id=new_workflow_id)
        arguments = {"timeout": to_interval("timeout", timeout), **_from_step(start_step, to)}
        return self._one("fork", workflow_id, new_workflow_id=new_workflow_id, **arguments)

    def _fork_workflows(
        self,
        workflow_ids: Ids,
        start_step: int = 0,
        *,
        timeout: Duration | None = None,
        **to: Unpack[Restart],
    ) -> Operation[dict[str, str | None]]:
        """Maps each id to that of its fork, or to None if it does not exist."""
        arguments = {"timeout": to_interval("timeout", timeout), **_from_step(start_step, to)}
        return self._many("fork", workflow_ids, **arguments)

    def _list_workflow_messages(
        self, workflow_id: str, *, with_payloads: bool = True
    ) -> Operation[list[StoredMessage]]:
        """A workflow's messages, oldest first, with what has become of each."""
        require_string(workflow_id=workflow_id)
        call = Call(
            "list_workflow_messages", workflow_id=workflow_id, with_payloads=bool(with_payloads)
        )
        read = partial(read_rows, call=call, kind=StoredMessage)
        return self._operate("listWorkflowMessages", read, list[StoredMessage])

    def _discard_message(self, workflow_id: str, message_id: str) -> Operation[str]:
        """Discard a message that is unread, or that a `recv` rejected.

        Returns "discarded", "already_discarded" or "already_received".
        """
        require_string(workflow_id=workflow_id, message_id=message_id)
        call = Call("discard_message", workflow_id=workflow_id, message_id=message_id)
        return self._forward("discardMessage", call, str)

    def _set_workflow_delay(
        self, workflow_id: str, delay: Duration | None = None, *, until: datetime | None = None
    ) -> Operation[None]:
        """Move the start of a DELAYED workflow: to `delay` from now, or to `until`."""
        require_string(workflow_id=workflow_id)
        require_aware(until=until)
        interval = to_interval("delay", delay)
        call = Call("set_workflow_delay", workflow_id=workflow_id, delay=interval, until=until)
        return self._forward("setWorkflowDelay", call)

    def _set_workflow_version(self, workflow_id: str, version: str | None) -> Operation[None]:
        """Give a workflow to another version, or with None to the latest, from its next claim."""
        require_string(workflow_id=workflow_id)
        require_text(version=version)
        given = NULL if version is None else version
        call = Call("set_workflow_version", workflow_id=workflow_id, version=given)
        return self._forward("setWorkflowVersion", call)

    def _move_workflows(
        self, from_version: str, to_version: str, *, max_rows: int = 10_000
    ) -> Operation[int]:
        """Give unfinished workflows that no worker holds to another version. Returns how many."""
        require_string(from_version=from_version, to_version=to_version)
        call = Call(
            "move_workflows",
            from_version=from_version,
            to_version=to_version,
            max_rows=require_count("max_rows", max_rows, 1),
        )
        return self._forward("moveWorkflows", call, int)

    def _update_workflow_attributes(
        self, workflow_id: str, attributes: Mapping[str, Any] | None, *, merge: bool = False
    ) -> Operation[None]:
        """Replace a workflow's attributes or, with `merge`, the keys that are given."""
        require_string(workflow_id=workflow_id)
        call = Call(
            "update_workflow_attributes",
            workflow_id=workflow_id,
            attributes=to_json(plain_object("attributes", attributes)),
            merge=bool(merge),
        )
        return self._forward("updateWorkflowAttributes", call)

    def _recover_workflows(self, executor_ids: Ids) -> Operation[list[str]]:
        """Free the workflows of these executors that no live worker holds, and return their ids."""
        executors = to_strings("executor_ids", executor_ids)
        call = Call("recover_workflows", executor_ids=executors, application=self._application)
        return mapped(self._forward_plural("recoverWorkflows", call), list)

    def _set_latest_version(self, version: str) -> Operation[None]:
        """Send the workflows that have no version to this one."""
        require_string(version=version)
        return self._forward("setLatestVersion", Call("set_latest_version", version=version))

    def _set_retention(self, keep: Duration | None) -> Operation[None]:
        """Have workers delete workflows that finished more than `keep` ago. None turns that off."""
        interval = to_interval("keep", keep) or NULL
        call = Call("set_retention", keep=interval, application=self._application)
        return self._forward("setRetention", call)

    def _set_audit_retention(self, keep: Duration | None) -> Operation[None]:
        """Have workers delete audit entries older than `keep`. None keeps them for ever."""
        call = Call("set_audit_retention", keep=to_interval("keep", keep) or NULL)
        return self._forward("setAuditRetention", call)

    def _grant_access(
        self, role: str, level: str, application: str | None = None
    ) -> Operation[None]:
        """Let a role act as a "producer", "reader", "operator" or "worker".

        A worker of one `application` may make only the calls of a simple worker.
        """
        require_string(role=role, level=level)
        require_text(application=application)
        call = Call("grant_access", role=role, level=level, application=application)
        return self._forward("grantAccess", call)

    def _revoke_access(self, role: str) -> Operation[None]:
        """Take every level of access from a role."""
        require_string(role=role)
        return self._forward("revokeAccess", Call("revoke_access", role=role))

    cancel_workflow, cancel_workflow_async = twins(_cancel_workflow)
    cancel_workflows, cancel_workflows_async = twins(_cancel_workflows)
    delete_workflow, delete_workflow_async = twins(_delete_workflow)
    delete_workflows, delete_workflows_async = twins(_delete_workflows)
    resume_workflow, resume_workflow_async = twins(_resume_workflow)
    resume_workflows, resume_workflows_async = twins(_resume_workflows)
    retry_workflow, retry_workflow_async = twins(_retry_workflow)
    retry_workflows, retry_workflows_async = twins(_retry_workflows)
    retry_now, retry_now_async = twins(_retry_now)
    retry_workflows_now, retry_workflows_now_async = twins(_retry_workflows_now)
    rewind_workflow, rewind_workflow_async = twins(_rewind_workflow)
    rewind_workflows, rewind_workflows_async = twins(_rewind_workflows)
    fork_workflow, fork_workflow_async = twins(_fork_workflow)
    fork_workflows, fork_workflows_async = twins(_fork_workflows)
    list_workflow_messages, list_workflow_messages_async = twins(_list_workflow_messages)
    discard_message, discard_message_async = twins(_discard_message)
    set_workflow_delay, set_workflow_delay_async = twins(_set_workflow_delay)
    set_workflow_version, set_workflow_version_async = twins(_set_workflow_version)
    move_workflows, move_workflows_async = twins(_move_workflows)
    update_workflow_attributes, update_workflow_attributes_async = twins(
        _update_workflow_attributes
    )
    recover_workflows, recover_workflows_async = twins(_recover_workflows)
    set_latest_version, set_latest_version_async = twins(_set_latest_version)
    set_retention, set_retention_async = twins(_set_retention)
    set_audit_retention, set_audit_retention_async = twins(_set_audit_retention)
    grant_access, grant_access_async = twins(_grant_access)
    revoke_access, revoke_access_async = twins(_revoke_access)

    def _one(self, verb: str, workflow_id: str, **arguments: object) -> Operation[str]:
        require_string(workflow_id=workflow_id)
        call = Call(f"{verb}_workflow", workflow_id=workflow_id, **arguments)
        return self._forward(f"{verb}Workflow", call, str)

    def _many(self, verb: str, workflow_ids: Ids, **arguments: object) -> Operation[dict[str, Any]]:
        ids = to_strings("workflow_ids", workflow_ids)
        call = Call(f"{verb}_workflows", workflow_ids=ids, **arguments)
        return self._forward_plural(f"{verb}Workflows", call)


def cancellation(workflow_id: str, grace: Duration | None, children: bool = False) -> Call:
    return Call(
        "cancel_workflow" if grace is None else "request_cancel",
        workflow_id=workflow_id,
        grace=None if grace is None else to_interval("grace", grace),
        children=bool(children),
    )


def _placed(to: Mapping[str, Any], kind: type) -> dict[str, Any]:
    require_known(to, kind)
    require_text(**to)
    return {"queue_name" if name == "queue" else name: value for name, value in to.items()}


def _resuming(only_stopped: bool, children: bool, to: Placement) -> dict[str, Any]:
    which = {"only_stopped": bool(only_stopped) or None, "children": bool(children) or None}
    return which | _placed(to, Placement)


def _from_step(start_step: int, to: Restart) -> dict[str, Any]:
    return {"start_step": require_count("start_step", start_step, 0), **_placed(to, Restart)}
