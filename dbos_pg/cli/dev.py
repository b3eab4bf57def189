"""`dbos-pg dev`."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dbos_pg.cli.output import say
from dbos_pg.cli.signals import POLL_SECONDS, StopSignals
from dbos_pg.db.connection import connect
from dbos_pg.db.installer import install
from dbos_pg.db.schema_name import DEFAULT_SCHEMA, checked_schema
from dbos_pg.devserver import DevServer, DevServerError
from dbos_pg.errors import InvalidArgument


def dev(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Run with DBOS_DATABASE_URL set."),
    ] = None,
    directory: Annotated[Path, typer.Option(help="Where the data stays.")] = Path(".dbos"),
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Listen on 127.0.0.1 too, with no password. 0 picks a free port.",
        ),
    ] = None,
) -> None:
    """Start a local Postgres with the schema installed, and run COMMAND or wait."""
    server = DevServer(directory, port=port)
    # A directory that exists may be the user's own. The server reports one that cannot be made.
    with suppress(OSError):
        directory.mkdir(parents=True)
        (directory / ".gitignore").write_text("*\n")
    with server:
        with connect(server.url()) as connection:
            install(connection)
        if command:
            raise typer.Exit(_run(command, server.url()))
        _wait(server)


def _run(command: list[str], url: str) -> int:
    """Run the command to its end, and return its exit status as a shell would."""
    say(f"Postgres is ready at {url}")
    # Ctrl-C reaches the command from the terminal, and it needs the database while it winds down.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        process = subprocess.Popen(command, env={**os.environ, "DBOS_DATABASE_URL": url})
    except OSError as error:
        raise InvalidArgument(f"cannot run {command[0]}: {error.strerror}") from error
    signal.signal(signal.SIGTERM, lambda number, _frame: process.send_signal(number))
    status = process.wait()
    return status if status >= 0 else 128 - status


def export_line(url: str) -> str:
    """What points another terminal's commands at this engine."""
    schema = checked_schema(None)
    also = "" if schema == DEFAULT_SCHEMA else f" DBOS_SCHEMA={shlex.quote(schema)}"
    return f"export DBOS_DATABASE_URL='{url}'{also}"


def _wait(server: DevServer) -> None:
    signals = StopSignals()
    say("Postgres is ready, until Ctrl-C. In another terminal:")
    typer.echo(export_line(server.url()))
    while not signals.received:
        if not server.is_running():
            raise DevServerError(f"Postgres has stopped. See {server.log_file}")
        time.sleep(POLL_SECONDS)
