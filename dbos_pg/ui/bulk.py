"""Acting on many workflows: the count, the confirmation, and the progress."""

import uuid
from dataclasses import dataclass
from datetime import timedelta

from starlette.responses import Response

from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.filters import pinned_query, workflow_filter
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store

# Noting this many takes a few seconds, of the 15 that a query has.
MAX_WORKFLOWS = 100_000
# The confirmation counts them all, but reads the status and the steps of only so many.
MAX_PREVIEWED = 2000
MAX_CHECKED = 100
PAGE_ROWS = 50
# A POST does batches until either is reached, which finishes a small action.
FIRST_BATCHES = 20
FIRST_WORKFLOWS = 100
# A batch that is this late has nobody to do it.
STALLED_AFTER = timedelta(seconds=5)

SPREADS = {
    "At once": None,
    "Over 1 minute": timedelta(minutes=1),
    "Over 10 minutes": timedelta(minutes=10),
    "Over 1 hour": timedelta(hours=1),
    "Over 6 hours": timedelta(hours=6),
    "Over 24 hours": timedelta(hours=24),
}
# What each action applies to, for a filter that names no status.
_STATUSES = {
    "retry": "error",
    "cancel": "enqueued, delayed, pending, parked",
    "resume": "cancelled, parked",
    "delete": None,
}


@dataclass(frozen=True)
class Selection:
    total: int
    # All of them, or as many as were asked for.
    ids: list[str]
    description: str
    # The fields that select the same again.
    fields: list[tuple[str, str]]
    # The query of the list that shows them, if a filter selects them.
    query: dict[str, str] | None = None


def confirmation(visit: Visit, store: Store) -> Response:
    return _confirmation(visit, store)


def start(visit: Visit, store: Store) -> Response:
    action = _action(visit)
    try:
        with store.attempt():
            selection = _selection(visit, store, action, MAX_WORKFLOWS)
            [(action_id,)] = store.call(
                "start_bulk_action",
                action=action,
                workflow_ids=selection.ids,
                spread_over=SPREADS[visit.choice("spread", SPREADS) or "At once"],
                force=visit.text("force") is not None,
                description=selection.description,
                idempotency_key=visit.required("key"),
                as_of=visit.required("as_of"),
                at_most=visit.position("at_most"),
            )
    except InvalidArgument as refusal:
        return _confirmation(visit, store, refusal)
    _advance(store, action_id)
    return visit.redirect("/bulk-action", id=action_id)


def advance(visit: Visit, store: Store) -> Response:
    action_id = visit.position("id")
    _advance(store, action_id)
    return visit.redirect("/bulk-action", id=action_id)


def stop(visit: Visit, store: Store) -> Response:
    action_id = visit.position("id")
    [(outcome,)] = store.call("stop_bulk_action", action_id=action_id)
    banner = "Stopped." if outcome == "stopped" else "Nothing changed: it had already ended."
    return visit.done(banner, "/bulk-action", id=action_id)


def progress(visit: Visit, store: Store) -> Response:
    action_id = visit.position("id")
    skipped = store.call(
        "list_skipped_workflows",
        action_id=action_id,
        after_position=visit.position("start"),
        max_rows=PAGE_ROWS + 1,
    )
    run = _run(store, action_id)
    [(has_workers,)] = store.query("select exists (select from dbos.workers where is_alive)")
    return visit.page(
        "bulk_action",
        run=run,
        is_unattended=run.due_at and (not has_workers or run.due_at < store.now() - STALLED_AFTER),
        skipped=skipped[:PAGE_ROWS],
        next_start=skipped[PAGE_ROWS - 1].position if len(skipped) > PAGE_ROWS else None,
    )


def recent(visit: Visit, store: Store) -> Response:
    before_id = visit.position("start") or None
    runs = store.call("list_bulk_actions", before_id=before_id, max_rows=PAGE_ROWS + 1)
    return visit.page(
        "bulk_actions",
        runs=runs[:PAGE_ROWS],
        next_start=runs[PAGE_ROWS - 1].action_id if len(runs) > PAGE_ROWS else None,
    )


def _confirmation(visit: Visit, store: Store, refusal: InvalidArgument | None = None) -> Response:
    as_of, action = store.now(), _action(visit)
    selection = _selection(visit, store, action, MAX_PREVIEWED)
    rows = store.call(
        "preview_bulk_action", action=action, workflow_ids=selection.ids, max_checked=MAX_CHECKED
    )
    counts = {row.outcome: row.workflows for row in rows}
    unchecked = counts.get("unchecked", 0) + selection.total - len(selection.ids)
    cautioned = sum(row.workflows for row in rows if row.needs_force)
    # A cause is a hash, which does not tell the operator whether it is the right group.
    ids = selection.ids[:1] if "cause" in (selection.query or {}) else []
    return visit.page(
        "bulk",
        400 if refusal else 200,
        refusal=refusal,
        action=action,
        selection=selection,
        examples=store.call("list_workflow_errors", workflow_ids=ids),
        at_most=counts.get("ready", 0) + unchecked + cautioned,
        ready=counts.get("ready", 0),
        unchecked=unchecked,
        cautioned=cautioned,
        skipped=[row for row in rows if row.reason],
        spreads=SPREADS,
        as_of=as_of.isoformat(),
        key=uuid.uuid4(),
    )


def _selection(visit: Visit, store: Store, action: str, most: int) -> Selection:
    if ids := list(dict.fromkeys(visit.texts("id"))):
        return Selection(len(ids), ids, "Selected by id", [("id", each) for each in ids])
    if action_id := visit.position("left_by"):
        return _left_by(store, action_id, most)

    arguments = workflow_filter(visit, store)
    # A form with no box ticked looks the same, and must not select everything.
    if not arguments:
        raise InvalidArgument("nothing is selected. Tick some workflows, or filter the list first")
    query = pinned_query(visit, store.now())
    if "status" not in arguments and (statuses := _STATUSES[action]):
        arguments["status"] = query["status"] = statuses
    rows = store.call("list_workflows", "workflow_id", max_rows=most, **arguments)
    ids, total = [row.workflow_id for row in rows], len(rows)
    if total == most:
        [(total,)] = store.call("count_workflows", max_count=MAX_WORKFLOWS + 1, **arguments)
    description = "; ".join(f"{name.replace('_', ' ')}: {text}" for name, text in query.items())
    return Selection(_bounded(total, store), ids, description[:1000], list(query.items()), query)


def _left_by(store: Store, action_id: int, most: int) -> Selection:
    """Those that an action did not come to, or skipped for a caution or an error."""
    rows = store.query(
        "select workflow_id from dbos.bulk_action_items where action_id = %s"
        " and (outcome is null or reason is not null and outcome <> 'changed') limit %s",
        action_id,
        MAX_WORKFLOWS + 1,
    )
    description = f"Left by bulk action {action_id}"
    ids = [row.workflow_id for row in rows[:most]]
    return Selection(_bounded(len(rows), store), ids, description, [("left_by", str(action_id))])


def _bounded(total: int, store: Store) -> int:
    if total > MAX_WORKFLOWS:
        raise InvalidArgument(
            f"over {MAX_WORKFLOWS:,} workflows match, which is the most that this page takes. "
            f"Narrow the filter, as by time, or use {store.sql_name}.start_bulk_action or --spread "
            "on the command line, which take a million"
        )
    return total


def _advance(store: Store, action_id: int) -> None:
    """These batches share a transaction, which keeps their workflows locked, so they are few."""
    enough = _run(store, action_id).remaining - FIRST_WORKFLOWS
    for _ in range(FIRST_BATCHES):
        [(has_more,)] = store.call("advance_bulk_action", action_id=action_id)
        if not has_more or _run(store, action_id).remaining <= enough:
            return


def _run(store: Store, action_id: int) -> Row:
    for run in store.call("list_bulk_actions", action_id=action_id):
        return run
    raise InvalidArgument(f"bulk action {action_id} does not exist")


def _action(visit: Visit) -> str:
    if (action := visit.choice("action", _STATUSES)) is None:
        raise InvalidArgument("action is missing")
    return action
