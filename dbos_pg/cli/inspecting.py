"""The `dbos-pg workflow` commands that only read."""

from datetime import datetime, timedelta
from typing import Annotated, Any

import typer

from dbos_pg.api.handle import UNFINISHED
from dbos_pg.api.listing import forks_of
from dbos_pg.api.rows import readable_cursor
from dbos_pg.cli.filters import Filters, as_arguments, select, with_filters
from dbos_pg.cli.options import AsJson, DatabaseUrl, WorkflowId, duration_option, text_option
from dbos_pg.cli.output import say
from dbos_pg.cli.parsing import parse_time
from dbos_pg.cli.printing import (
    Row,
    compact,
    error_line,
    print_fields,
    print_json,
    print_lines,
    print_note,
    print_table,
    status_word,
)
from dbos_pg.cli.session import Session, call, session
from dbos_pg.core import default_queue
from dbos_pg.errors import DBOSError

EXIT_UNFINISHED = 3


def _time_option(help: str) -> Any:
    return typer.Option(parser=parse_time, metavar="TIME", help=help)


@with_filters
def list_workflows(
    filters: Filters,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 50,
    every: Annotated[bool, typer.Option("--all", help="No limit.")] = False,
    after: Annotated[str | None, text_option(metavar="ID", help="The page after this one.")] = None,
    oldest_first: Annotated[bool, typer.Option("--oldest-first", help="Reverse it.")] = False,
    only_ids: Annotated[bool, typer.Option("--ids", help="Print only the ids.")] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """List workflows, newest first. A repeated filter means any of its values."""
    with session(database_url) as database:
        last = None if after is None else database.workflow(after)
        ordered = filters | {"oldest_first": oldest_first}
        # One more than is shown tells whether there is another page.
        rows = select(database, ordered, last, None if every else limit + 1)
        shown = rows if every else rows[:limit]
        forks = {} if as_json or only_ids else _forks(database, shown)
    if as_json:
        print_json([row["workflow_id"] if only_ids else _without_payloads(row) for row in shown])
    elif only_ids:
        print_lines(row["workflow_id"] for row in shown)
    else:
        print_table([_summary(row, forks) for row in shown], if_empty="No workflow matches.")
    if len(rows) > len(shown):
        say(f"There are more. Add --all, or --after {shown[-1]['workflow_id']}")


@with_filters
def count(filters: Filters, as_json: AsJson = False, database_url: DatabaseUrl = None) -> None:
    """Count the workflows that `list` would give with these filters."""
    [row] = call(database_url, "count_workflows", **as_arguments(filters))
    if as_json:
        print_json({"workflows": row["count_workflows"]})
    else:
        print_lines([str(row["count_workflows"])])


def failures(
    ended_since: Annotated[datetime | None, _time_option("Failed from, as '2h ago'.")] = None,
    ended_until: Annotated[datetime | None, _time_option("Failed before.")] = None,
    name: Annotated[str | None, text_option(help="Of this workflow function.")] = None,
    queue: Annotated[str | None, text_option(help="On this one, or '(default)'.")] = None,
    application: Annotated[str | None, text_option(help="Of this application.")] = None,
    version: Annotated[str | None, text_option(help="Of this version.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="At most.")] = 50,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Group failed and parked workflows by cause. Other commands take one as --cause."""
    rows = call(
        database_url,
        "list_failures",
        ended_after=ended_since,
        ended_before=ended_until,
        name=name,
        queue_name=queue and default_queue.stored_name(queue),
        application=application,
        version=version,
        max_rows=limit + 1,
    )
    if as_json:
        print_json(rows[:limit])
    else:
        print_table([_group_summary(row) for row in rows[:limit]], if_empty="No failure matches.")
    if len(rows) > limit:
        say("There are more. Raise --limit.")


def show(
    workflow_id: WorkflowId, as_json: AsJson = False, database_url: DatabaseUrl = None
) -> None:
    """Show a workflow, with its input and outcome."""
    with session(database_url) as database:
        row = database.workflow(workflow_id)
        row["forks"] = _forks(database, [row]).get(workflow_id, [])
    if as_json:
        print_json(row)
        return
    error = row["error"]
    print_fields(
        row
        | {
            "status": status_word(row["status"]),
            "output": compact(row["output"]) if row["status"] == "SUCCESS" else None,
            "error": None if error is None else error_line(error),
            "forks": row["forks"] or None,
        }
    )
    if isinstance(error, dict) and isinstance(traceback := error.get("traceback"), str):
        print_lines(["", *traceback.splitlines()])


def explain(
    workflow_id: WorkflowId, as_json: AsJson = False, database_url: DatabaseUrl = None
) -> None:
    """Say why a workflow is not finished, and what would help."""
    rows = call(database_url, "explain_workflow", workflow_id=workflow_id)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        print_note(row["reason"], row["detail"], row["hint"])


def result(
    workflow_id: WorkflowId,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for it to end.")] = False,
    timeout: Annotated[timedelta | None, duration_option(help="Wait at most this long.")] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Print a workflow's output. Exits with 1 if it failed, and 3 if it is unfinished."""
    with session(database_url) as database:
        [row] = database.call("workflow_result", workflow_id=workflow_id)
        if row["status"] in UNFINISHED and (wait or timeout):
            say(f"Waiting for {workflow_id}, which is {row['status']}.")
            # The procedure commits, so it cannot be in a transaction.
            cursor = readable_cursor(database.connection)
            [row] = cursor.execute("call dbos.wait_workflow(%s, %s)", [workflow_id, timeout])
    if as_json:
        print_json(row)
    elif row["status"] == "SUCCESS":
        print_lines([compact(row["output"])])
    if row["status"] in UNFINISHED:
        say(f"It is still {row['status']}. `dbos-pg workflow explain` says why.")
        raise typer.Exit(EXIT_UNFINISHED)
    if row["status"] != "SUCCESS":
        raise DBOSError(error_line(row["error"]))


def _forks(database: Session, rows: list[Row]) -> dict[str, list[str]]:
    forks = forks_of(row["workflow_id"] for row in rows)
    found = database.query(
        "select forked_from, array_agg(workflow_id order by created_at, workflow_id) as ids"
        f" from ({forks.statement}) as fork group by forked_from",
        *forks.parameters,
    )
    return {row["forked_from"]: row["ids"] for row in found}


def _without_payloads(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in ("input", "output", "error")}


def _group_summary(row: Row) -> Row:
    return {
        "cause": row["cause"],
        "count": row["workflows"],
        "name": row["name"],
        "step": row["failed_step"],
        "last_seen": row["last_seen_at"],
        "error": row["error"] if row["status"] == "ERROR" else f"parked: {row['error']}",
    }


def _summary(row: Row, forks: dict[str, list[str]]) -> Row:
    age = datetime.now().astimezone() - row["created_at"]
    return {
        "id": row["workflow_id"],
        "name": row["name"],
        "status": status_word(row["status"]),
        "queue": None if row["queue_name"] == default_queue.STORED else row["queue_name"],
        "age": timedelta(seconds=max(age // timedelta(seconds=1), 1)),
        "forks": len(forks.get(row["workflow_id"], ())) or None,
    }
