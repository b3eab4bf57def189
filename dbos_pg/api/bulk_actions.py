"""The methods that act on many workflows in the background, a batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.rows import read_rows
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import (
    Duration,
    require_aware,
    require_count,
    require_string,
    require_text,
    to_interval,
    to_strings,
)
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call

Action = Literal["retry", "cancel", "resume", "delete"]


@dataclass(frozen=True)
class BulkAction:
    """A row of dbos.bulk_actions."""

    action_id: int
    action: str
    status: str
    description: str | None
    total: int
    done: int
    skipped: int
    remaining: int
    outcomes: dict[str, int]
    is_forced: bool
    spread_over: timedelta | None
    started_at: datetime
    ended_at: datetime | None
    due_at: datetime | None
    role_name: str
    actor: str | None


@dataclass(frozen=True)
class BulkForecast:
    """How many workflows a bulk action would give one outcome, and the oldest of them."""

    outcome: str
    workflows: int
    needs_force: bool
    example_id: str
    reason: str | None


@dataclass(frozen=True)
class SkippedWorkflow:
    """A workflow that a bulk action left alone."""

    position: int
    workflow_id: str
    outcome: str
    reason: str


class BulkActions(EngineAccess):
    def _preview_bulk_action(
        self, action: Action, workflow_ids: Iterable[str], *, max_checked: int | None = None
    ) -> Operation[list[BulkForecast]]:
        """Count the workflows that a bulk action would touch, and those it would skip."""
        require_string(action=action)
        call = Call(
            "preview_bulk_action",
            action=action,
            workflow_ids=to_strings("workflow_ids", workflow_ids),
            max_checked=_optional_count("max_checked", max_checked, 1),
        )
        read = partial(read_rows, call=call, kind=BulkForecast)
        return self._operate("previewBulkAction", read, list[BulkForecast])

    def _start_bulk_action(
        self,
        action: Action,
        workflow_ids: Iterable[str],
        *,
        spread_over: Duration | None = None,
        force: bool = False,
        description: str | None = None,
        idempotency_key: str | None = None,
        as_of: datetime | None = None,
        at_most: int | None = None,
    ) -> Operation[int]:
        """Have workers retry, cancel, resume or delete workflows, and return the action's id.

        Without `force`, it skips those of which the action on one workflow would warn.
        """
        require_string(action=action)
        require_text(description=description, idempotency_key=idempotency_key)
        require_aware(as_of=as_of)
        call = Call(
            "start_bulk_action",
            action=action,
            workflow_ids=to_strings("workflow_ids", workflow_ids),
            spread_over=to_interval("spread_over", spread_over),
            force=bool(force),
            description=description,
            idempotency_key=idempotency_key,
            as_of=as_of,
            at_most=_optional_count("at_most", at_most, 0),
        )
        return self._forward("startBulkAction", call, int)

    def _advance_bulk_action(self, action_id: int) -> Operation[bool]:
        """Do a batch of a bulk action, as workers do. True if another is due at once."""
        call = Call("advance_bulk_action", action_id=require_count("action_id", action_id, 1))
        return self._forward("advanceBulkAction", call, bool)

    def _stop_bulk_action(self, action_id: int) -> Operation[str]:
        """Leave the rest of a bulk action undone. Returns "stopped" or "already_ended"."""
        call = Call("stop_bulk_action", action_id=require_count("action_id", action_id, 1))
        return self._forward("stopBulkAction", call, str)

    def _list_bulk_actions(
        self, action_id: int | None = None, *, before_id: int | None = None, max_rows: int = 100
    ) -> Operation[list[BulkAction]]:
        """Bulk actions with their progress, newest first, or only the one with `action_id`."""
        call = Call(
            "list_bulk_actions",
            action_id=_optional_count("action_id", action_id, 1),
            before_id=_optional_count("before_id", before_id, 1),
            max_rows=require_count("max_rows", max_rows, 1),
        )
        read = partial(read_rows, call=call, kind=BulkAction)
        return self._operate("listBulkActions", read, list[BulkAction])

    def _list_skipped_workflows(
        self, action_id: int, *, after_position: int = 0, max_rows: int = 100
    ) -> Operation[list[SkippedWorkflow]]:
        """The workflows that a bulk action skipped, and why."""
        call = Call(
            "list_skipped_workflows",
            action_id=require_count("action_id", action_id, 1),
            after_position=require_count("after_position", after_position, 0),
            max_rows=require_count("max_rows", max_rows, 1),
        )
        read = partial(read_rows, call=call, kind=SkippedWorkflow)
        return self._operate("listSkippedWorkflows", read, list[SkippedWorkflow])

    preview_bulk_action, preview_bulk_action_async = twins(_preview_bulk_action)
    start_bulk_action, start_bulk_action_async = twins(_start_bulk_action)
    advance_bulk_action, advance_bulk_action_async = twins(_advance_bulk_action)
    stop_bulk_action, stop_bulk_action_async = twins(_stop_bulk_action)
    list_bulk_actions, list_bulk_actions_async = twins(_list_bulk_actions)
    list_skipped_workflows, list_skipped_workflows_async = twins(_list_skipped_workflows)


def _optional_count(name: str, value: int | None, least: int) -> int | None:
    return None if value is None else require_count(name, value, least)
