"""The lists of queues, workers, schedules and changes."""

from typing import Any

from starlette.responses import Response

from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

PAGE_ROWS = 50
MAX_ROWS = 500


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


def _table(visit: Visit, store: Store, template: str, statement: str, **values: Any) -> Response:
    start = visit.position("start")
    rows = store.query(f"{statement} limit %s offset %s", MAX_ROWS + 1, start)
    next_start = start + MAX_ROWS if len(rows) > MAX_ROWS else None
    return visit.page(template, rows=rows[:MAX_ROWS], next_start=next_start, **values)
