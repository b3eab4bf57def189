"""`dbos-pg workflow steps` and `running-steps`."""

from itertools import groupby
from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl, WorkflowId
from dbos_pg.cli.printing import Row, Unclipped, cell, compact, error_line, print_json, print_table
from dbos_pg.cli.session import session


def steps(
    workflow_id: WorkflowId,
    every: Annotated[
        bool, typer.Option("--all", help="In JSON, add each call's state and what was forgotten.")
    ] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """List a workflow's steps: the recorded, those that wait or back off, and the forgotten."""
    with session(database_url) as database:
        if as_json and not every:
            print_json(database.call("list_workflow_steps", workflow_id=workflow_id))
            return
        # In this order, a step that ends meanwhile is not left without its record.
        states, recorded, forgotten = (
            database.call(function, workflow_id=workflow_id)
            for function in ("explain_steps", "list_workflow_steps", "list_forgotten_steps")
        )
    if as_json:
        print_json({"states": states, "recorded": recorded, "forgotten": forgotten})
        return
    records = {row["step_id"]: row for row in recorded}
    _print([records.get(state["step_id"], {}) | state for state in states])
    for _, group in groupby(forgotten, lambda row: row["round"]):
        rows = list(group)
        print(f"\nForgotten by a {rows[0]['cause']} at {cell(rows[0]['forgotten_at'])}:")
        _print(rows)


def running_steps(
    workflow_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only this workflow's.")
    ] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """List the steps that have run for over a second or two, oldest first, with their progress."""
    with session(database_url) as database:
        if workflow_id is not None:
            database.workflow(workflow_id)
        rows = database.query(
            "select * from dbos.running_steps where workflow_id = coalesce(%s, workflow_id)"
            " order by started_at, workflow_id, step_id",
            workflow_id,
        )
    if as_json:
        print_json(rows)
        return
    lines = [
        {
            "workflow": row["workflow_id"],
            "step": row["step_id"],
            "name": row["name"],
            "attempt": row["attempt"],
            "worker": row["executor_id"],
            "age": row["age"],
            "progress": None if row["progress_at"] is None else compact(row["progress"]),
        }
        for row in rows
    ]
    print_table(lines, if_empty="No step has been running for over a second.", clip_last=True)


def _print(rows: list[Row]) -> None:
    print_table([_line(row) for row in rows], if_empty="No step is recorded.", clip_last=True)


def _line(row: Row) -> Row:
    start, end = row["started_at"], row["completed_at"]
    is_forgotten_timer = "round" in row and row["detail"]
    return {
        "step": row["kind"] if row["step_id"] is None else row["step_id"],
        "task": row["task"],
        "name": row["name"],
        "took": end - start if start and end and not is_forgotten_timer else None,
        "tries": None if row["step_id"] is None else row["attempts"],
        "outcome": _outcome(row),
    }


def _outcome(row: Row) -> str:
    if row["detail"] is not None:
        return Unclipped(row["detail"])
    if row.get("error") is not None:
        return f"raised {error_line(row['error'])}"
    if row.get("kind") == "child":
        return f"started {row['child_id']}"
    return compact(row.get("output"))
