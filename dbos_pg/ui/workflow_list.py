"""The list of workflows."""

import time
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from dbos_pg.api.listing import forks_of
from dbos_pg.errors import DBOSError, InvalidArgument
from dbos_pg.ui import filters
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import TIMEOUT_SECONDS, Row, Store
from dbos_pg.ui.wording import STATUSES

PAGE_ROWS = 50
MAX_COUNT = 10_000
# A filter that no index serves can fill a page at once, and yet read every row to count. So a
# count has what is left of this time, or a third of it.
PAGE_BUDGET_MS = 900
_COLUMNS = "workflow_id, name, status, queue_name, created_at, duration, reason"
_FORM: dict[str, Any] = {
    "statuses": STATUSES.values(),
    "states": ("running", "suspended", "waiting"),
    "periods": filters.PERIODS,
    "fork_choices": filters.FORKED,
    "times": filters.TIMES,
}


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    has_newer: bool
    has_older: bool


@dataclass(frozen=True)
class Total:
    """Unless it is exact, there are more than `count`."""

    count: int
    is_exact: bool
    is_cut_short: bool = False


def workflows(visit: Visit, store: Store) -> Response:
    began = time.monotonic()
    # The box in the header opens a workflow when it is given a whole id.
    by_id = "select name from dbos.find_workflows(array[%s::text])"
    if visit.text("open") and store.query(by_id, visit.typed("q")):
        return visit.redirect("/workflow", id=visit.typed("q"))
    try:
        with store.attempt():
            chosen = filters.workflow_filter(visit, store)
            pinned = filters.pinned_query(visit, store.now())
            if visit.text("pin"):
                # So that the address, which is what people share, keeps its rows.
                return visit.redirect("/workflows", **pinned)
            page = _page(visit, store, chosen)
    except InvalidArgument as refusal:
        return visit.page("workflows", 400, refusal=refusal, **_FORM)
    ids = [row.workflow_id for row in page.rows]
    errors = store.call("list_workflow_errors", workflow_ids=ids)
    return visit.page(
        "workflows",
        refusal=None,
        page=page,
        total=_total(visit, store, chosen, page, began),
        pinned=pinned,
        errors={row.workflow_id: row for row in errors},
        forked=with_forks(store, page.rows),
        **_FORM,
    )


def with_forks(store: Store, rows: list[Row]) -> set[str]:
    call = forks_of(row.workflow_id for row in rows)
    statement = f"select distinct forked_from from ({call.statement}) as fork"
    return {row.forked_from for row in store.query(statement, *call.parameters)}


def _page(visit: Visit, store: Store, chosen: dict[str, object]) -> Page:
    def beyond(cursor: str, *, oldest_first: bool) -> list[Row]:
        return store.call(
            "list_workflows",
            _COLUMNS,
            after_created_at=visit.text(f"{cursor}_time"),
            after_id=visit.text(f"{cursor}_id"),
            oldest_first=oldest_first,
            max_rows=PAGE_ROWS + 1,
            **chosen,
        )

    if visit.text("before_id"):
        newer = beyond("before", oldest_first=True)
        # Otherwise it has reached the first page, which is shown full.
        if len(newer) > PAGE_ROWS:
            return Page(newer[:PAGE_ROWS][::-1], has_newer=True, has_older=True)
    rows = beyond("after", oldest_first=False)
    return Page(rows[:PAGE_ROWS], bool(visit.text("after_id")), len(rows) > PAGE_ROWS)


def _total(
    visit: Visit, store: Store, chosen: dict[str, object], page: Page, began: float
) -> Total:
    if not (page.has_newer or page.has_older):
        return Total(len(page.rows), is_exact=True)
    left = max(PAGE_BUDGET_MS - round(1000 * (time.monotonic() - began)), PAGE_BUDGET_MS // 3)
    try:
        with store.attempt():
            _limit_time(store, 1000 * TIMEOUT_SECONDS if visit.text("count") else left)
            [(count,)] = store.call("count_workflows", max_count=MAX_COUNT + 1, **chosen)
            _limit_time(store, 1000 * TIMEOUT_SECONDS)
    except DBOSError:
        return Total(len(page.rows), is_exact=False, is_cut_short=True)
    return Total(min(count, MAX_COUNT), is_exact=count <= MAX_COUNT)


def _limit_time(store: Store, milliseconds: int) -> None:
    store.query("select set_config('statement_timeout', %s, true)", str(milliseconds))
