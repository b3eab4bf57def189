"""One workflow, and one of its steps."""

import uuid

from starlette.responses import Response

from dbos_pg.errors import InvalidArgument, WorkflowNotFound
from dbos_pg.ui.previews import Preview, error_preview, outcome_preview, preview
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store
from dbos_pg.ui.timeline import lay_out

PAGE_STEPS = 100
MAX_FORKS = 10
MAX_CHILDREN = 20
MAX_RUNNING = 10
MAX_ALIKE = 5
STEP_CHARS = 4_000
PAYLOAD_CHARS = 100_000
_WORKFLOW = """
    select workflow_id, name, status, queue_name, created_at, started_at, completed_at,
        duration, attempts, application, version, executor_id, priority, partition_key,
        deduplication_id, deadline, parent_id, forked_from, schedule_name
    from dbos.workflows where workflow_id = %s
"""
_RUNNING = """
    select step_id, name, attempt, age, left(progress::text, 200) as progress, progress_at,
        count(*) over () as total
    from dbos.running_steps where workflow_id = %s order by step_id limit %s
"""
# A workflow that gathers its children has a reason to wait for each.
_EXPLANATION = """
    select reason, detail, hint, number, alike from (
        select why.*, row_number() over (partition by reason order by ordinality) as number,
            count(*) over (partition by reason) as alike
        from dbos.explain_workflow(%s) with ordinality as why
    ) as numbered where number <= %s order by ordinality
"""


def workflow(visit: Visit, store: Store) -> Response:
    workflow_id, start = visit.required("id"), visit.position("start")
    found = store.query(_WORKFLOW, workflow_id)
    if not found:
        raise WorkflowNotFound(f"there is no workflow {workflow_id!r}")
    now = store.now()
    chosen, refusal = _chosen_step(visit)
    if chosen is not None:
        start = chosen - chosen % PAGE_STEPS
    calls = store.call(
        "explain_timeline",
        workflow_id=workflow_id,
        start_step=start,
        max_rows=PAGE_STEPS + 1,
        max_chars=STEP_CHARS,
    )
    later = calls[PAGE_STEPS].step_id if calls[PAGE_STEPS:] else None
    [summary] = store.call("summarize_timeline", workflow_id=workflow_id, start_step=later or 0)
    if chosen is not None and all(call.step_id != chosen for call in calls):
        refusal = f"The timeline has no step {chosen}."
    forgotten = store.call(
        "list_forgotten_previews",
        workflow_id=workflow_id,
        max_rows=PAGE_STEPS + 1,
        max_chars=STEP_CHARS,
    )
    return visit.page(
        "workflow",
        workflow=found[0],
        explanation=store.query(_EXPLANATION, workflow_id, MAX_ALIKE),
        max_alike=MAX_ALIKE,
        running=store.query(_RUNNING, workflow_id, MAX_RUNNING),
        payloads=_payloads(store, workflow_id),
        timeline=lay_out(calls[:PAGE_STEPS], now),
        summary=summary,
        start=start,
        later=later,
        page_steps=PAGE_STEPS,
        chosen=chosen,
        refusal=refusal,
        family=store.call("list_family", workflow_id=workflow_id, max_children=MAX_CHILDREN),
        forgotten=[(row, outcome_preview(row)) for row in forgotten[:PAGE_STEPS]],
        has_more_forgotten=len(forgotten) > PAGE_STEPS,
        forks=store.call(
            "list_workflows", "workflow_id, status", forked_from=workflow_id, max_rows=MAX_FORKS
        ),
        # Chosen here, so that a double click makes one fork.
        fork_id=uuid.uuid4(),
    )


def step(visit: Visit, store: Store) -> Response:
    workflow_id, step_id = visit.required("id"), visit.position("step")

    def find(function: str) -> Row:
        rows = store.call(
            function,
            workflow_id=workflow_id,
            start_step=step_id,
            max_rows=1,
            max_chars=PAYLOAD_CHARS,
        )
        return rows[0] if rows and rows[0].step_id == step_id else None

    now = store.now()
    call = find("explain_timeline")
    # The time limit of a wait has a record, but is not a call.
    if call is None and find("list_timeline") is None:
        raise WorkflowNotFound(f"workflow {workflow_id!r} has no step {step_id}")
    return visit.page(
        "step",
        workflow_id=workflow_id,
        step_id=step_id,
        line=call and lay_out([call], now).lines[0],
    )


def _chosen_step(visit: Visit) -> tuple[int | None, str | None]:
    """The step to open, or what is wrong with the number that was typed."""
    try:
        return (visit.position("step") if visit.typed("step") else None), None
    except InvalidArgument as error:
        return None, str(error)


def _payloads(store: Store, workflow_id: str) -> dict[str, Preview | None]:
    shown = {}
    for row in store.call(
        "list_payload_previews", workflow_id=workflow_id, max_chars=PAYLOAD_CHARS
    ):
        if row.part == "error":
            [parts] = store.call("explain_error", workflow_id=workflow_id, max_chars=PAYLOAD_CHARS)
            shown[row.part] = error_preview(row.preview, row.bytes, parts)
        else:
            shown[row.part] = preview(row.preview, row.bytes)
    return shown
