"""The method that lists a workflow's ancestors and children."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.rows import read_rows
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import require_count, require_string
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call


@dataclass(frozen=True)
class Relative:
    """A row of dbos.list_family. The depth is -1 for the parent, 0 for itself and 1 for a child."""

    depth: int
    workflow_id: str
    name: str
    status: str
    parent_id: str | None
    created_at: datetime
    completed_at: datetime | None
    children: int
    children_by_status: dict[str, int]
    has_more_children: bool


class Families(EngineAccess):
    def _list_family(
        self, workflow_id: str, *, max_children: int = 50
    ) -> Operation[list[Relative]]:
        """A workflow's ancestors, itself, and its children with the failed first."""
        require_string(workflow_id=workflow_id)
        most = require_count("max_children", max_children)
        call = Call("list_family", workflow_id=workflow_id, max_children=most)
        read = partial(read_rows, call=call, kind=Relative)
        return self._operate("listFamily", read, list[Relative])

    list_family, list_family_async = twins(_list_family)
