"""The methods that list workflows and their steps."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypeGuard

from dbos_pg.api.family import Families
from dbos_pg.api.rows import (
    AuditEntry,
    FailureGroup,
    ForgottenRecord,
    ForgottenStep,
    RecordedStep,
    RunningStep,
    StepState,
    WorkflowStatus,
    read_rows,
    read_running_steps,
    readable_cursor,
)
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import (
    plain_object,
    require_aware,
    require_count,
    require_string,
    require_text,
    to_strings,
)
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.connection import Connection
from dbos_pg.errors import InvalidArgument

# One value, or any of several.
Choices = str | Iterable[str] | None


class Listing(Families):
    def _list_workflows(
        self,
        *,
        status: Choices = None,
        name: Choices = None,
        queue: Choices = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        parent_id: Choices = None,
        version: Choices = None,
        attributes: Mapping[str, Any] | None = None,
        application: Choices = None,
        schedule_name: Choices = None,
        id_prefix: Choices = None,
        partition_key: Choices = None,
        error: Choices = None,
        failed_step: Choices = None,
        forked: bool | None = None,
        forked_from: Choices = None,
        state: str | None = None,
        ended_after: datetime | None = None,
        ended_before: datetime | None = None,
        cause: Choices = None,
        after: WorkflowStatus | None = None,
        oldest_first: bool = False,
        max_rows: int = 100,
        with_payloads: bool = False,
    ) -> Operation[list[WorkflowStatus]]:
        """A page of workflows, newest first. For the next page, pass the last one as `after`."""
        filters = _filter_arguments(
            status=status,
            name=name,
            queue=queue,
            created_after=created_after,
            created_before=created_before,
            parent_id=parent_id,
            version=version,
            attributes=attributes,
            application=application,
            schedule_name=schedule_name,
            id_prefix=id_prefix,
            partition_key=partition_key,
            error=error,
            failed_step=failed_step,
            forked=forked,
            forked_from=forked_from,
            state=state,
            ended_after=ended_after,
            ended_before=ended_before,
            cause=cause,
        )
        if after is not None and not isinstance(after, WorkflowStatus):
            raise InvalidArgument("after must be the last row of the previous page")
        call = Call(
            "list_workflows",
            after_created_at=after and after.created_at,
            after_id=after and after.workflow_id,
            oldest_first=bool(oldest_first),
            max_rows=require_count("max_rows", max_rows),
            with_payloads=bool(with_payloads),
            **filters,
        )
        read = partial(read_rows, call=call, kind=WorkflowStatus)
        return self._operate("listWorkflows", read, list[WorkflowStatus])

    def _count_workflows(
        self,
        *,
        status: Choices = None,
        name: Choices = None,
        queue: Choices = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        parent_id: Choices = None,
        version: Choices = None,
        attributes: Mapping[str, Any] | None = None,
        application: Choices = None,
        schedule_name: Choices = None,
        id_prefix: Choices = None,
        partition_key: Choices = None,
        error: Choices = None,
        failed_step: Choices = None,
        forked: bool | None = None,
        forked_from: Choices = None,
        state: str | None = None,
        ended_after: datetime | None = None,
        ended_before: datetime | None = None,
        cause: Choices = None,
        max_count: int | None = None,
    ) -> Operation[int]:
        """How many workflows the filters of `list_workflows` match, stopping at `max_count`."""
        filters = _filter_arguments(
            status=status,
            name=name,
            queue=queue,
            created_after=created_after,
            created_before=created_before,
            parent_id=parent_id,
            version=version,
            attributes=attributes,
            application=application,
            schedule_name=schedule_name,
            id_prefix=id_prefix,
            partition_key=partition_key,
            error=error,
            failed_step=failed_step,
            forked=forked,
            forked_from=forked_from,
            state=state,
            ended_after=ended_after,
            ended_before=ended_before,
            cause=cause,
        )
        most = None if max_count is None else require_count("max_count", max_count)
        call = Call("count_workflows", max_count=most, **filters)
        return self._operate("countWorkflows", partial(_read_count, call=call), int)

    def _list_failures(
        self,
        *,
        ended_after: datetime | None = None,
        ended_before: datetime | None = None,
        name: str | None = None,
        queue: str | None = None,
        application: str | None = None,
        version: str | None = None,
        created_after: datetime | None = None,
        buckets: int = 24,
        max_rows: int = 100,
    ) -> Operation[list[FailureGroup]]:
        """Failed and parked workflows by cause, commonest first. `list_workflows` takes a cause."""
        require_text(name=name, queue=queue, application=application, version=version)
        require_aware(
            ended_after=ended_after, ended_before=ended_before, created_after=created_after
        )
        call = Call(
            "list_failures",
            ended_after=ended_after,
            ended_before=ended_before,
            name=name,
            queue_name=queue,
            application=application,
            version=version,
            created_after=created_after,
            buckets=require_count("buckets", buckets),
            max_rows=require_count("max_rows", max_rows),
        )
        read = partial(read_rows, call=call, kind=FailureGroup)
        return self._operate("listFailures", read, list[FailureGroup])

    def _list_workflow_steps(
        self, workflow_id: str, *, with_payloads: bool = True
    ) -> Operation[list[RecordedStep]]:
        """A workflow's recorded steps, in order."""
        require_string(workflow_id=workflow_id)
        call = Call(
            "list_workflow_steps", workflow_id=workflow_id, with_payloads=bool(with_payloads)
        )
        read = partial(read_rows, call=call, kind=RecordedStep)
        return self._operate("listWorkflowSteps", read, list[RecordedStep])

    def _running_steps(self, workflow_id: str | None = None) -> Operation[list[RunningStep]]:
        """The steps that have run for over a second or two, oldest first, with their progress."""
        require_text(workflow_id=workflow_id)
        read = partial(read_running_steps, workflow_id=workflow_id)
        return self._operate("listRunningSteps", read, list[RunningStep])

    def _explain_retry(self, workflow_id: str) -> Operation[list[ForgottenStep]]:
        """The recorded steps that a retry would forget, and so may run again. Changes nothing."""
        require_string(workflow_id=workflow_id)
        call = Call("explain_retry", workflow_id=workflow_id)
        read = partial(read_rows, call=call, kind=ForgottenStep)
        return self._operate("explainRetry", read, list[ForgottenStep])

    def _explain_steps(self, workflow_id: str) -> Operation[list[StepState]]:
        """The state of each of a workflow's calls, including those that wait or back off."""
        require_string(workflow_id=workflow_id)
        call = Call("explain_steps", workflow_id=workflow_id)
        read = partial(read_rows, call=call, kind=StepState)
        return self._operate("explainSteps", read, list[StepState])

    def _list_forgotten_steps(
        self, workflow_id: str, *, with_payloads: bool = True
    ) -> Operation[list[ForgottenRecord]]:
        """What retries and rewinds have taken from a workflow, oldest first."""
        require_string(workflow_id=workflow_id)
        call = Call(
            "list_forgotten_steps", workflow_id=workflow_id, with_payloads=bool(with_payloads)
        )
        read = partial(read_rows, call=call, kind=ForgottenRecord)
        return self._operate("listForgottenSteps", read, list[ForgottenRecord])

    def _list_audit_log(
        self, subject: str | None = None, *, before_id: int | None = None, max_rows: int = 100
    ) -> Operation[list[AuditEntry]]:
        """Who changed what, newest first. For the next page, pass the last `entry_id`."""
        require_text(subject=subject)
        if before_id is not None and not isinstance(before_id, int):
            raise InvalidArgument(f"before_id must be an entry_id, not {before_id!r}")
        most = require_count("max_rows", max_rows)
        call = Call("list_audit_log", subject=subject, before_id=before_id, max_rows=most)
        read = partial(read_rows, call=call, kind=AuditEntry)
        return self._operate("listAuditLog", read, list[AuditEntry])

    list_audit_log, list_audit_log_async = twins(_list_audit_log)
    explain_steps, explain_steps_async = twins(_explain_steps)
    list_forgotten_steps, list_forgotten_steps_async = twins(_list_forgotten_steps)
    running_steps, running_steps_async = twins(_running_steps)
    explain_retry, explain_retry_async = twins(_explain_retry)
    list_workflows, list_workflows_async = twins(_list_workflows)
    count_workflows, count_workflows_async = twins(_count_workflows)
    list_failures, list_failures_async = twins(_list_failures)
    list_workflow_steps, list_workflow_steps_async = twins(_list_workflow_steps)


def _filter_arguments(
    *,
    status: Choices,
    queue: Choices,
    attributes: Mapping[str, Any] | None,
    forked: bool | None,
    state: str | None,
    created_after: datetime | None,
    created_before: datetime | None,
    ended_after: datetime | None,
    ended_before: datetime | None,
    **choices: Choices,
) -> dict[str, object]:
    """For dbos.list_workflows and dbos.count_workflows."""
    choices["queue_name"] = queue
    any_of = {key: to_strings(key, each) for key, each in choices.items() if _is_several(each)}
    texts = {key: each for key, each in choices.items() if key not in any_of}
    require_text(state=state, **texts)
    if forked is not None and not isinstance(forked, bool):
        raise InvalidArgument("forked must be True, False or None")
    times = {
        "created_after": created_after,
        "created_before": created_before,
        "ended_after": ended_after,
        "ended_before": ended_before,
    }
    require_aware(**times)
    return {
        "status": None if status is None else ",".join(to_strings("status", status)),
        "attributes": None
        if attributes is None
        else to_json(plain_object("attributes", attributes)),
        "forked": forked,
        "state": state,
        "any_of": to_json(any_of) if any_of else None,
        **times,
        **texts,
    }


def _read_count(connection: Connection, call: Call) -> int:
    [row] = readable_cursor(connection).execute(call.statement, call.parameters)
    return int(row["count_workflows"])


def _is_several(choices: object) -> TypeGuard[Iterable[str]]:
    return isinstance(choices, Iterable) and not isinstance(choices, str | bytes)


def forks_of(workflow_ids: Iterable[str]) -> Call:
    """Every fork of these workflows, on any node of a cluster."""
    sources = to_json({"forked_from": list(workflow_ids)})
    return Call("list_workflows", any_of=sources, max_rows=2**31 - 1)
