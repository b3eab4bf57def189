"""Failed and parked workflows, grouped by cause."""

from starlette.responses import Response

from dbos_pg.core.default_queue import stored_name
from dbos_pg.errors import InvalidArgument
from dbos_pg.ui import filters
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

MAX_GROUPS = 100
# Each is read, so the page takes time in proportion to them.
MAX_FAILURES = 100_000
_TEXTS = ("name", "queue", "application", "version")
_TIMES = ("ended_after", "ended_before", "created_after")
_FORM = {"periods": filters.PERIODS, "times": filters.TIMES}


def failures(visit: Visit, store: Store) -> Response:
    texts = {name: visit.typed(name) for name in _TEXTS}
    try:
        pinned = filters.pinned_times(visit, store.now(), period_of="ended")
    except InvalidArgument as refusal:
        return visit.page("failures", 400, refusal=refusal, **_FORM)
    times = {name: time for name, time in pinned.items() if name in _TIMES}
    cutoff = None
    if "created_after" not in times and not visit.text("pin"):
        [(cutoff,)] = store.query("select dbos._failures_cutoff(%s)", MAX_FAILURES)
        times |= {"created_after": cutoff} if cutoff else {}
    # What every link must carry, to open the rows that its group counts.
    scope = texts | {name: filters.written(time) for name, time in times.items()}
    if visit.text("pin"):
        return visit.redirect("/failures", **scope)
    queue = texts.pop("queue")
    groups = store.call(
        "list_failures",
        queue_name=queue and stored_name(queue),
        max_rows=MAX_GROUPS + 1,
        **texts,
        **times,
    )
    return visit.page(
        "failures",
        refusal=None,
        groups=groups[:MAX_GROUPS],
        has_more=len(groups) > MAX_GROUPS,
        scope=scope,
        cutoff=cutoff,
        max_failures=MAX_FAILURES,
        **_FORM,
    )
