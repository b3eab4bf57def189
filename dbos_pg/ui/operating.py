"""Changing queues, schedules and versions."""

from datetime import timedelta

from starlette.responses import Response

from dbos_pg.db.calls import NULL
from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.actions import has_changed
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

LIMITS = {
    "concurrency": "At once",
    "worker_concurrency": "At once on a worker",
    "rate_limit": "Starts in a period",
    "rate_period": "That period, in seconds",
}
SETTINGS = [f"{prefix}{name}" for prefix in ("", "partition_") for name in LIMITS]
MAX_MOVED = 10_000


def queue(visit: Visit, store: Store, error: InvalidArgument | None = None) -> Response:
    name = visit.required("name")
    found = store.query("select * from dbos.queue_stats where name = %s and is_registered", name)
    if not found:
        raise InvalidArgument(f"{name!r} is not a registered queue")
    stored = {setting: _shown(getattr(found[0], setting)) for setting in SETTINGS}
    return visit.page(
        "queue",
        400 if error else 200,
        queue=found[0],
        limits=LIMITS,
        values={setting: visit.text(setting) for setting in SETTINGS} if error else stored,
        seen=visit.text("seen") if error else store.stamp("queue", name),
        error=error,
    )


def update_queue(visit: Visit, store: Store) -> Response:
    """The form has every limit, and an empty box removes one."""
    name = visit.required("name")
    visit.required("seen")
    if has_changed(visit, store, "queue", name):
        return visit.done(_changed("queue", name), "/queue", name=name)
    try:
        with store.attempt():
            given = {setting: _limit(visit, setting) for setting in SETTINGS}
            store.call("update_queue", name=name, **given)
    except InvalidArgument as error:
        return queue(visit, store, error)
    return visit.done(store.with_warnings(f"Changed the limits of queue {name}."), "/queues")


def pause_queue(visit: Visit, store: Store) -> Response:
    return _switch(visit, store, "pause", "queue", "Paused {}. Workflows that have started go on.")


def resume_queue(visit: Visit, store: Store) -> Response:
    return _switch(visit, store, "resume", "queue", "Resumed {}.")


def pause_schedule(visit: Visit, store: Store) -> Response:
    return _switch(visit, store, "pause", "schedule", "Paused {}.")


def resume_schedule(visit: Visit, store: Store) -> Response:
    return _switch(visit, store, "resume", "schedule", "Resumed {}.")


def trigger_schedule(visit: Visit, store: Store) -> Response:
    name = visit.required("name")
    if has_changed(visit, store, "schedule", name):
        return visit.done(_changed("schedule", name), "/schedules")
    [(run_id,)] = store.call("trigger_schedule", name=name)
    banner = store.with_warnings(f"Triggered schedule {name}. This is its run.")
    return visit.done(banner, "/workflow", id=run_id)


def move_workflows(visit: Visit, store: Store) -> Response:
    source, target = visit.required("from"), visit.required("to")
    most = min(visit.position("shown") or MAX_MOVED, MAX_MOVED)
    [(moved,)] = store.call("move_workflows", from_version=source, to_version=target, max_rows=most)
    [(left,)] = store.query(
        "select coalesce(sum(unfinished), 0) as unfinished from dbos.versions where name = %s",
        source,
    )
    banner = f"Moved {moved:,} from version {source} to {target}."
    return visit.done(banner + f" {left:,} remain." * bool(left), "/workers")


def _switch(visit: Visit, store: Store, verb: str, kind: str, banner: str) -> Response:
    name = visit.required("name")
    if has_changed(visit, store, kind, name):
        return visit.done(_changed(kind, name), f"/{kind}s")
    store.call(f"{verb}_{kind}", name=name)
    return visit.done(store.with_warnings(banner.format(f"{kind} {name}")), f"/{kind}s")


def _changed(kind: str, name: str) -> str:
    return f"Nothing was done: {kind} {name} has been managed since the page was drawn."


def _shown(limit: int | timedelta | None) -> str | None:
    if isinstance(limit, timedelta):
        return f"{limit.total_seconds():.3f}".rstrip("0").rstrip(".")
    return None if limit is None else str(limit)


def _limit(visit: Visit, setting: str) -> object:
    """As text, so that the engine judges it as it would from psql."""
    typed = visit.typed(setting)
    if typed is None:
        return NULL
    return f"{typed} seconds" if setting.endswith("_period") else typed
