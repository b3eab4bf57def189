"""`dbos-pg workflow enqueue`, `send` and `ask`."""

from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.api.rows import readable_cursor
from dbos_pg.cli.inspecting import EXIT_UNFINISHED
from dbos_pg.cli.options import (
    Application,
    AsJson,
    ClassName,
    ConfigName,
    DatabaseUrl,
    Queue,
    Version,
    WorkflowId,
    duration_option,
    json_option,
    text_option,
)
from dbos_pg.cli.output import is_dry_run, say
from dbos_pg.cli.parsing import parse_json
from dbos_pg.cli.printing import Row, compact, error_line, print_json, print_lines
from dbos_pg.cli.session import session
from dbos_pg.errors import DBOSError

Message = Annotated[
    str, typer.Argument(parser=parse_json, metavar="MESSAGE", help="JSON. - reads standard input.")
]
Topic = Annotated[str | None, text_option(help="The topic that it receives on.")]
MessageKey = Annotated[
    str | None, text_option(metavar="KEY", help="Deliver only one message with this key.")
]


def enqueue(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The workflow's name.")],
    arguments: Annotated[
        str,
        typer.Argument(
            parser=parse_json,
            metavar="ARGS",
            help="A JSON array, or an object of named arguments. - reads standard input.",
        ),
    ] = "[]",
    queue: Queue = None,
    workflow_id: Annotated[str | None, text_option("--id", metavar="ID", help="Its id.")] = None,
    delay: Annotated[
        timedelta | None, duration_option(help="Start no sooner than this. Needs --queue.")
    ] = None,
    timeout: Annotated[timedelta | None, duration_option(help="Cancel it after this.")] = None,
    priority: Annotated[
        int | None, typer.Option(metavar="N", help="Lower goes first. Needs --queue.")
    ] = None,
    partition_key: Annotated[
        str | None, text_option(metavar="KEY", help="Its partition. Needs --queue.")
    ] = None,
    deduplication_id: Annotated[
        str | None,
        text_option(metavar="KEY", help="Refuse it while another holds this key. Needs --queue."),
    ] = None,
    return_existing: Annotated[
        bool, typer.Option("--return-existing", help="Print the key's holder instead.")
    ] = False,
    attributes: Annotated[str | None, json_option(help="An object to find it by.")] = None,
    application: Application = None,
    version: Version = None,
    class_name: ClassName = None,
    config_name: ConfigName = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Enqueue a workflow, and print its id."""
    row, is_new = _produce(
        database_url,
        "enqueue",
        workflow_name=name,
        args=arguments,
        queue_name=queue,
        workflow_id=workflow_id,
        delay=delay,
        timeout=timeout,
        priority=priority,
        partition_key=partition_key,
        deduplication_id=deduplication_id,
        duplication_policy="return_existing" if return_existing else None,
        attributes=attributes,
        application=application,
        version=version,
        class_name=class_name,
        config_name=config_name,
    )
    print_new_id(row["enqueue"], as_json, is_new=is_new)


def send(
    workflow_id: WorkflowId,
    message: Message,
    topic: Topic = None,
    idempotency_key: MessageKey = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Send a message to a workflow."""
    _, is_sent = _produce(
        database_url,
        "send_message",
        destination_id=workflow_id,
        message=message,
        topic=topic,
        message_id=idempotency_key,
    )
    if is_sent:
        say(f"Sent to {workflow_id}.")


def ask(
    workflow_id: WorkflowId,
    message: Message,
    topic: Topic = None,
    timeout: Annotated[
        timedelta | None, duration_option(help="Wait at most this long, instead of a minute.")
    ] = None,
    idempotency_key: MessageKey = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Ask a workflow, and print its reply. Exits with 1 if it refuses, and 3 if it is silent."""
    patience = timedelta(minutes=1) if timeout is None else timeout
    with session(database_url) as database:
        # The procedure commits, so it cannot be in a transaction.
        [row] = readable_cursor(database.connection).execute(
            "call dbos.ask_workflow(%s, %s, %s, %s, %s)",
            [workflow_id, message, topic, patience, idempotency_key],
        )
    if as_json:
        print_json(row)
    elif row["status"] == "replied":
        print_lines([compact(row["reply"])])
    if row["status"] == "waiting":
        say(error_line(row["error"]))
        raise typer.Exit(EXIT_UNFINISHED)
    if row["status"] == "rejected":
        raise DBOSError(error_line(row["error"]))


def print_new_id(workflow_id: str, as_json: bool, **more: object) -> None:
    if is_dry_run.get() and more.get("is_new", True):
        # No id goes where a script would take it for that of a workflow.
        say(f"Enqueued workflow {workflow_id}.")
        if as_json:
            print_json({"workflow_id": None, "outcome": "would_be_enqueued"})
    elif as_json:
        print_json({"workflow_id": workflow_id, **more})
    else:
        print_lines([workflow_id])


def _produce(database_url: str | None, function: str, /, **arguments: object) -> tuple[Row, bool]:
    """Also gives whether it took effect."""
    with session(database_url) as database:
        [row] = database.call(function, **arguments)
    return row, database.took_effect
