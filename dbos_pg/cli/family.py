"""`dbos-pg workflow family`."""

from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl, WorkflowId
from dbos_pg.cli.output import say
from dbos_pg.cli.printing import Row, print_json, print_table, status_word
from dbos_pg.cli.session import call


def family(
    workflow_id: WorkflowId,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most N children.")] = 50,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Show a workflow's ancestors and children, the failed first, with counts by status."""
    rows = call(database_url, "list_family", workflow_id=workflow_id, max_children=limit)
    if as_json:
        print_json(rows)
        return
    print_table([_line(row, rows[0]["depth"]) for row in rows], if_empty="")
    own = next(row for row in rows if row["depth"] == 0)
    if own["children"] > limit or own["has_more_children"]:
        say("It has more children. `dbos-pg workflow list --parent` pages through them.")


def _line(row: Row, top: int) -> Row:
    counts = [f"{n} {status_word(status)}" for status, n in row["children_by_status"].items()]
    if row["has_more_children"]:
        counts.append("and more")
    return {
        "id": "  " * (row["depth"] - top) + row["workflow_id"],
        "name": row["name"],
        "status": status_word(row["status"]),
        "children": ", ".join(counts) or None,
    }
