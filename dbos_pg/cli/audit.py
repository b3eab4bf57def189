"""`dbos-pg audit-log`."""

from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl
from dbos_pg.cli.printing import compact, print_json, print_table
from dbos_pg.cli.session import session


def audit_log(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[SUBJECT]", help="A workflow's id, or a name such as a queue's."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=2**31 - 1, help="The most to show.")] = 50,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Show who changed what, newest first."""
    with session(database_url) as database:
        rows = database.query("select * from dbos.list_audit_log(%s, null, %s)", subject, limit)
    if as_json:
        print_json(rows)
        return
    lines = [
        {
            "when": row["done_at"],
            "who": row["role_name"] + (f" for {row['actor']}" if row["actor"] else ""),
            "client": " at ".join(filter(None, (row["client"], row["client_address"]))) or None,
            "did": f"{row['action']} {row['subject_kind']}",
            "subject": row["subject"],
            "detail": row["detail"] and compact(row["detail"]),
        }
        for row in rows
    ]
    print_table(lines, if_empty="The audit log has no such entry.", clip_last=True)
