"""The methods that start and find workflows by name and id."""

from collections.abc import Mapping
from typing import Any, Unpack

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.handle import WorkflowHandle
from dbos_pg.api.options import StartOptions, debounce_keys, to_request
from dbos_pg.api.starting import start_workflows
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import Duration, require_string
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument
from dbos_pg.payloads import ANY, Hint


class Producing(EngineAccess):
    def _enqueue(
        self,
        workflow_name: str,
        *args: Any,
        named_args: Mapping[str, Any] | None = None,
        class_name: str | None = None,
        config_name: str | None = None,
        application: str | None = None,
        version: str | None = None,
        serialization: str | None = None,
        **options: Unpack[StartOptions],
    ) -> Operation[WorkflowHandle[Any]]:
        """Enqueue a workflow by name. With no `queue` it goes on one that has no limits."""
        return self._enqueue_with(
            {},
            workflow_name,
            args,
            named_args=named_args,
            class_name=class_name,
            config_name=config_name,
            application=application,
            version=version,
            serialization=serialization,
            **options,
        )

    def _enqueue_with(
        self,
        debouncing: Item,
        workflow_name: str,
        args: tuple[Any, ...],
        /,
        *,
        named_args: Mapping[str, Any] | None = None,
        class_name: str | None = None,
        config_name: str | None = None,
        application: str | None = None,
        version: str | None = None,
        serialization: str | None = None,
        **options: Unpack[StartOptions],
    ) -> Operation[WorkflowHandle[Any]]:
        if not isinstance(workflow_name, str):
            raise InvalidArgument(f"workflow_name must be a string, not {workflow_name!r}")
        if named_args is not None and not isinstance(named_args, Mapping):
            raise InvalidArgument("named_args must be a dict")
        format = self._formats.choose(serialization)
        request = to_request(
            options,
            workflow_name=workflow_name,
            class_name=class_name,
            config_name=config_name,
            application=self._application_for(workflow_name)
            if application is None
            else application,
            version=version,
            serialization=format.tag,
        )
        # In a workflow, SQL's refusal would be recorded under this very name.
        if (size := len(workflow_name.encode())) > 512:
            raise InvalidArgument(f"workflow_name is {size} bytes long; the limit is 512")
        request |= debouncing
        request["inputs"] = [format.dump_input(args, dict(named_args or {}))]
        started = start_workflows(self, request, options.get("connection"))
        return mapped(started, lambda ids: WorkflowHandle(self, ids[0], ANY))

    def _debounce_workflow(
        self,
        workflow_name: str,
        key: str,
        period: Duration,
        *args: Any,
        max_wait: Duration | None = None,
        **options: Any,
    ) -> Operation[WorkflowHandle[Any]]:
        """Like `enqueue`, but calls under `key` become one run with the last input."""
        return self._enqueue_with(
            debounce_keys(key, period, max_wait), workflow_name, args, **options
        )

    def _retrieve_workflow(
        self, workflow_id: str, *, type: Any = None
    ) -> Operation[WorkflowHandle[Any]]:
        """A handle on a workflow that exists. `type` is the type of its result."""
        require_string(workflow_id=workflow_id)
        handle: WorkflowHandle[Any] = WorkflowHandle(self, workflow_id, Hint.of(type))
        return mapped(handle._status(), lambda status: handle)

    enqueue, enqueue_async = twins(_enqueue, can_race=False)
    debounce_workflow, debounce_workflow_async = twins(_debounce_workflow, can_race=False)
    retrieve_workflow, retrieve_workflow_async = twins(_retrieve_workflow)
