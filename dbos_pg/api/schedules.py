"""The methods that forward to the SQL functions for schedules."""

from datetime import datetime
from functools import partial
from typing import Any, Literal, TypedDict, Unpack
from zoneinfo import ZoneInfo

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.rows import Schedule, read_rows
from dbos_pg.api.workflow import Workflow
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import require_aware, require_known, require_string, require_text
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import NULL, Call
from dbos_pg.errors import InvalidArgument, SerializationError
from dbos_pg.payloads import Formats


class ScheduleSettings(TypedDict, total=False):
    timezone: str | ZoneInfo | None
    queue: str | None
    partition_key: str | None
    context: Any
    automatic_backfill: bool
    overlap: Literal["allow", "skip", "wait", "cancel"]


class Scheduling(EngineAccess):
    def _create_schedule(
        self,
        name: str,
        workflow: Workflow[..., Any, Any] | str,
        cron: str,
        *,
        application: str | None = None,
        replace: bool = False,
        **settings: Unpack[ScheduleSettings],
    ) -> Operation[None]:
        """Run a workflow at each tick of `cron`, with the arguments `(scheduled_time, context)`."""
        if application is None:
            workflow_name = (
                workflow._definition.name if isinstance(workflow, Workflow) else workflow
            )
            application = self._application_for(workflow_name)
        call = creation(name, workflow, cron, application, bool(replace), settings)
        return self._forward("createSchedule", call)

    def _update_schedule(
        self, name: str, cron: str | None = None, **settings: Unpack[ScheduleSettings]
    ) -> Operation[None]:
        """Change the settings that are given."""
        require_string(name=name)
        require_text(cron=cron)
        call = Call("update_schedule", name=name, cron=cron, **_arguments(settings))
        return self._forward("updateSchedule", call)

    def _list_schedules(self) -> Operation[list[Schedule]]:
        """This application's schedules or, for a client with none, all of them."""
        call = Call("list_schedules", application=self._application)
        read = partial(read_rows, call=call, kind=Schedule)
        return self._operate("listSchedules", read, list[Schedule])

    def _pause_schedule(self, name: str) -> Operation[None]:
        """Stop a schedule from firing."""
        return self._on_schedule("pause", name)

    def _resume_schedule(self, name: str) -> Operation[None]:
        """Let a paused schedule fire again."""
        return self._on_schedule("resume", name)

    def _delete_schedule(self, name: str) -> Operation[None]:
        """Delete a schedule. The runs that it has fired stay."""
        return self._on_schedule("delete", name)

    def _trigger_schedule(self, name: str) -> Operation[str]:
        """Run a schedule's workflow now, and return the id of the run."""
        return self._on_schedule("trigger", name, str)

    def _backfill_schedule(
        self, name: str, start_at: datetime, end_at: datetime
    ) -> Operation[None]:
        """Have workers fire the past ticks between two times, ends excluded, that have no run."""
        require_aware(start_at=start_at, end_at=end_at)
        return self._on_schedule("backfill", name, start_at=start_at or NULL, end_at=end_at or NULL)

    create_schedule, create_schedule_async = twins(_create_schedule)
    update_schedule, update_schedule_async = twins(_update_schedule)
    list_schedules, list_schedules_async = twins(_list_schedules)
    pause_schedule, pause_schedule_async = twins(_pause_schedule)
    resume_schedule, resume_schedule_async = twins(_resume_schedule)
    delete_schedule, delete_schedule_async = twins(_delete_schedule)
    trigger_schedule, trigger_schedule_async = twins(_trigger_schedule)
    backfill_schedule, backfill_schedule_async = twins(_backfill_schedule)

    def _on_schedule(
        self, verb: str, name: str, type: Any = None, **arguments: object
    ) -> Operation[Any]:
        require_string(name=name)
        return self._forward(
            f"{verb}Schedule", Call(f"{verb}_schedule", name=name, **arguments), type
        )


def creation(
    name: str,
    workflow: Workflow[..., Any, Any] | str,
    cron: str,
    application: str | None,
    replace: bool,
    settings: ScheduleSettings,
    **declaration: object,
) -> Call:
    if isinstance(workflow, Workflow):
        _require_tick_parameters(workflow)
        workflow_name, class_name, config_name = workflow._definition.key
    elif isinstance(workflow, str):
        workflow_name, class_name, config_name = workflow, None, None
    else:
        raise InvalidArgument(f"workflow must be a workflow or its name, not {workflow!r}")
    require_string(name=name, workflow=workflow_name, cron=cron)
    require_text(application=application)
    return Call(
        "create_schedule",
        name=name,
        workflow_name=workflow_name,
        class_name=class_name,
        config_name=config_name,
        cron=cron,
        application=application,
        replace=replace,
        **declaration,
        **_arguments(settings),
    )


def _require_tick_parameters(workflow: Workflow[..., Any, Any]) -> None:
    try:
        workflow._definition.arguments.fit((None, None), {})
    except SerializationError as misfit:
        raise InvalidArgument(
            f"a scheduled workflow must take (scheduled_time, context), but {misfit}"
        ) from None


def _arguments(settings: ScheduleSettings) -> dict[str, Any]:
    require_known(settings, ScheduleSettings)
    texts: dict[str, Any] = {}
    if "timezone" in settings:
        zone = settings["timezone"]
        texts["timezone"] = "UTC" if zone is None else str(zone)
    if "queue" in settings:
        texts["queue_name"] = settings["queue"]
    if "partition_key" in settings:
        texts["partition_key"] = settings["partition_key"]
    if "overlap" in settings:
        texts["overlap"] = settings["overlap"]
    require_text(**texts)

    arguments = {name: NULL if value is None else value for name, value in texts.items()}
    if "context" in settings:
        arguments["context"] = Formats().default.dump(settings["context"])
    if "automatic_backfill" in settings:
        arguments["automatic_backfill"] = bool(settings["automatic_backfill"])
    return arguments
