"""The lists of queues, workers, schedules and changes."""

from datetime import timedelta

from starlette.responses import Response

from dbos_pg.core.default_queue import stored_name
from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store
from dbos_pg.ui.wording import STATUSES

PAGE_ROWS = 50
MAX_ROWS = 500
PERIODS = {
    "15m": timedelta(minutes=15),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "24h": timedelta(hours=24),
    "7d": timedelta(days=7),
}
FORKED = {"not yet": False, "yes": True}


def workflows(visit: Visit, store: Store) -> Response:
    search, now, period = visit.typed("q"), store.now(), _period(visit)
    queue = visit.typed("queue")
    # The box in the header opens a workflow when it is given a whole id.
    by_id = "select name from dbos.workflows where workflow_id = %s"
    if visit.text("open") and store.query(by_id, search):
        return visit.redirect("/workflow", id=search)
    rows = store.call(
        "list_workflows",
        "workflow_id, name, status, queue_name, created_at, duration",
        id_prefix=search,
        status=visit.typed("status"),
        name=visit.typed("name"),
        queue_name=queue and stored_name(queue),
        attributes=visit.typed("attributes"),
        parent_id=visit.text("parent"),
        schedule_name=visit.text("schedule"),
        partition_key=visit.typed("partition"),
        error=visit.typed("error"),
        failed_step=visit.typed("failed_step"),
        forked=_forked(visit),
        forked_from=visit.text("forked_from"),
        created_after=now - PERIODS[period] if period else None,
        after_created_at=visit.text("after_time"),
        after_id=visit.text("after_id"),
        max_rows=PAGE_ROWS + 1,
    )
    return visit.page(
        "workflows",
        now=now,
        rows=rows[:PAGE_ROWS],
        forked=_with_forks(store, rows),
        has_more=len(rows) > PAGE_ROWS,
        statuses=STATUSES.values(),
        periods=PERIODS,
        fork_choices=FORKED,
    )


def queues(visit: Visit, store: Store) -> Response:
    return _table(visit, store, "queues", "select * from dbos.queue_stats order by name")


def workers(visit: Visit, store: Store) -> Response:
    only = "where is_alive" if visit.text("alive") else ""
    statement = f"select * from dbos.workers {only} order by is_alive, application, started_at"
    versions = store.query(
        "select * from dbos.versions where is_latest or live_workers > 0 or unfinished > 0"
        " order by application, is_latest desc, first_launched_at desc limit %s",
        MAX_ROWS,
    )
    return _table(visit, store, "workers", statement, versions=versions)


def schedules(visit: Visit, store: Store) -> Response:
    statement = (
        "select name, workflow_name, cron, timezone, status, next_fire_at, last_fired_at, error,"
        " queue_name, application, overlap, waiting_tick, skipped_ticks, last_skipped_at"
        " from dbos.schedules order by error is null, name"
    )
    return _table(visit, store, "schedules", statement)


def audit(visit: Visit, store: Store) -> Response:
    rows = store.call(
        "list_audit_log",
        "entry_id, done_at, action, subject_kind, subject, left(detail::text, 500) as detail,"
        " role_name, actor, client, client_address",
        subject=visit.typed("subject"),
        before_id=visit.typed("before"),
        max_rows=PAGE_ROWS + 1,
    )
    return visit.page("audit", rows=rows[:PAGE_ROWS], has_more=len(rows) > PAGE_ROWS)


def _table(visit: Visit, store: Store, template: str, statement: str, **values: object) -> Response:
    start = visit.position("start")
    rows = store.query(f"{statement} limit %s offset %s", MAX_ROWS + 1, start)
    next_start = start + MAX_ROWS if len(rows) > MAX_ROWS else None
    return visit.page(template, rows=rows[:MAX_ROWS], next_start=next_start, **values)


def _with_forks(store: Store, rows: list[Row]) -> set[str]:
    statement = "select distinct forked_from from dbos.workflows where forked_from = any(%s)"
    return {row.forked_from for row in store.query(statement, [row.workflow_id for row in rows])}


def _forked(visit: Visit) -> bool | None:
    choice = visit.typed("forked")
    if choice is not None and choice not in FORKED:
        raise InvalidArgument(f"forked must be one of {', '.join(FORKED)}")
    return FORKED.get(choice or "")


def _period(visit: Visit) -> str | None:
    period = visit.typed("period")
    if period is not None and period not in PERIODS:
        raise InvalidArgument(f"period must be one of {', '.join(PERIODS)}")
    return period
