"""One workflow, and one of its steps."""

import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta

from starlette.responses import Response

from dbos_pg.errors import WorkflowNotFound
from dbos_pg.ui import plots
from dbos_pg.ui.previews import Preview, preview
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import NEVER, Row, Store
from dbos_pg.ui.wording import status

PAGE_STEPS = 100
MAX_FORKS = 10
STEP_CHARS = 4_000
PAYLOAD_CHARS = 100_000
_FORGOTTEN = """
    select round, cause, forgotten_at, reason, step_id, name, kind, child_id, detail,
        left(output::text, %s) as output, octet_length(output::text) as output_bytes,
        left(error::text, %s) as error, octet_length(error::text) as error_bytes
    from dbos.forgotten_steps where workflow_id = %s order by round desc, entry limit %s
"""


@dataclass(frozen=True)
class Line:
    """A call on the timeline. One that starts a child lasts as long as the child."""

    call: Row
    # None while the call waits or backs off.
    step: Row | None
    state: str
    duration: timedelta | None
    span: plots.Span | None
    payload: Preview | None


def workflow(visit: Visit, store: Store) -> Response:
    workflow_id, start = visit.required("id"), visit.position("start")
    found = store.query(
        "select workflow_id, name, status, queue_name, created_at, started_at, completed_at,"
        " duration, attempts, application, version, executor_id, priority, partition_key,"
        " deduplication_id, deadline, parent_id, forked_from, schedule_name"
        " from dbos.workflows where workflow_id = %s",
        workflow_id,
    )
    if not found:
        raise WorkflowNotFound(f"there is no workflow {workflow_id!r}")
    now = store.now()
    page = {"workflow_id": workflow_id, "start_step": start}
    calls = store.call("explain_steps", **page, max_rows=PAGE_STEPS + 1)
    # The time limit of a wait is a second record.
    steps = store.call("list_timeline", **page, max_rows=2 * PAGE_STEPS, max_chars=STEP_CHARS)
    forgotten = store.query(_FORGOTTEN, STEP_CHARS, STEP_CHARS, workflow_id, PAGE_STEPS + 1)
    stored = store.call("list_payload_previews", workflow_id=workflow_id, max_chars=PAYLOAD_CHARS)
    lines, extent = _timeline(calls[:PAGE_STEPS], steps, now)
    return visit.page(
        "workflow",
        now=now,
        workflow=found[0],
        explanation=store.call("explain_workflow", workflow_id=workflow_id),
        payloads={
            row.part: preview(row.preview, row.bytes, is_error=row.part == "error")
            for row in stored
        },
        lines=lines,
        extent=extent,
        next_start=calls[PAGE_STEPS].step_id if calls[PAGE_STEPS:] else None,
        last_step_id=max(
            [row.last_step_id for row in steps[:1]] + [row.step_id for row in calls], default=0
        ),
        forgotten=[(row, _payload(row)) for row in forgotten[:PAGE_STEPS]],
        has_more_forgotten=len(forgotten) > PAGE_STEPS,
        forks=store.call(
            "list_workflows", "workflow_id, status", forked_from=workflow_id, max_rows=MAX_FORKS
        ),
        start=start,
        page_steps=PAGE_STEPS,
        # Chosen here, so that a double click makes one fork.
        fork_id=uuid.uuid4(),
    )


def step(visit: Visit, store: Store) -> Response:
    workflow_id, step_id = visit.required("id"), visit.position("step")
    steps = store.call(
        "list_timeline",
        workflow_id=workflow_id,
        start_step=step_id,
        max_rows=1,
        max_chars=PAYLOAD_CHARS,
    )
    if not steps or steps[0].step_id != step_id:
        raise WorkflowNotFound(f"workflow {workflow_id!r} has no step {step_id}")
    calls = store.call("explain_steps", workflow_id=workflow_id, start_step=step_id, max_rows=1)
    [found] = steps
    return visit.page(
        "step",
        workflow_id=workflow_id,
        step=found,
        detail=calls[0].detail
        if calls and calls[0].step_id == step_id
        else f"the time limit of step {step_id - 1}",
        output=preview(found.output, found.output_bytes),
        error=preview(found.error, found.error_bytes, is_error=True),
    )


def _timeline(calls: list[Row], steps: list[Row], now: datetime) -> tuple[list[Line], timedelta]:
    records = {step.step_id: step for step in steps}
    pairs = [(call, records.get(call.step_id)) for call in calls]
    times = [_times(call, step, now) for call, step in pairs]
    first = min((start for start, _ in filter(None, times)), default=now)
    last = max((end for _, end in filter(None, times)), default=now)
    lines = [
        Line(
            call,
            step,
            _state(call, step),
            time[1] - time[0] if time else None,
            plots.span(*time, first, last) if time else None,
            _payload(step) if step and call.detail is None else None,
        )
        for (call, step), time in zip(pairs, times, strict=True)
    ]
    return lines, last - first


def _payload(row: Row) -> Preview | None:
    error = preview(row.error, row.error_bytes, is_error=True)
    return error or preview(row.output, row.output_bytes)


def _times(call: Row, step: Row | None, now: datetime) -> tuple[datetime, datetime] | None:
    end = call.completed_at
    if step and step.child_status is not None and step.kind == "child":
        end = step.child_completed_at or now
    elif call.state in ("waiting", "sleeping") and call.started_at:
        end = now
    start = call.started_at or end
    return None if end is None or NEVER in (start, end) else (start, max(start, end))


def _state(call: Row, step: Row | None) -> str:
    if step is None or call.state != "succeeded":
        return "error" if call.state == "failed" else str(call.state)
    if step.child_status is not None and step.kind == "child":
        return status(step.child_status)
    return "builtin" if step.kind == "builtin" else "success"
