"""`dbos-pg workflow messages` and `discard-message`."""

from typing import Annotated

import typer

from dbos_pg.cli.managing import print_outcomes
from dbos_pg.cli.options import AsJson, DatabaseUrl, WorkflowId
from dbos_pg.cli.printing import compact, print_json, print_table
from dbos_pg.cli.session import call

MessageId = Annotated[
    str, typer.Argument(metavar="MESSAGE_ID", help="As listed, or the sender's idempotency key.")
]


def list_messages(
    workflow_id: WorkflowId, as_json: AsJson = False, database_url: DatabaseUrl = None
) -> None:
    """List a workflow's messages, oldest first."""
    rows = call(database_url, "list_workflow_messages", workflow_id=workflow_id)
    if as_json:
        print_json(rows)
        return
    columns = ("message_id", "topic", "state", "step_id", "sent_at")
    shown = [{n: row[n] for n in columns} | {"message": compact(row["message"])} for row in rows]
    print_table(shown, if_empty="It has no messages.", clip_last=True)


def discard(
    workflow_id: WorkflowId,
    message_id: MessageId,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Discard a message that is unread, or that a recv rejected."""
    named = {"workflow_id": workflow_id, "message_id": message_id}
    [row] = call(database_url, "discard_message", **named)
    print_outcomes([named | {"outcome": row["discard_message"]}], "discarded", as_json)
    if row["discard_message"] != "discarded":
        raise typer.Exit(1)
