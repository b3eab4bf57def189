"""`dbos-pg migrate` and `dbos-pg schema`."""

from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.cli.options import DatabaseUrl, duration_option, refuse_extra_arguments, text_option
from dbos_pg.cli.output import say
from dbos_pg.db import citus, installer
from dbos_pg.db.citus_installer import install_cluster
from dbos_pg.db.connection import connect, connection_settings
from dbos_pg.db.schema_name import quoted


def migrate(
    context: typer.Context,
    database_url: DatabaseUrl = None,
    wait: Annotated[
        timedelta | None,
        duration_option(help="How long to wait for pg_dump or another holder. 10s unless given."),
    ] = None,
    colocate_with: Annotated[
        str | None,
        text_option(
            metavar="TABLE",
            help="On a Citus coordinator, the first time: the distributed table of your tenants.",
        ),
    ] = None,
) -> None:
    """Install or upgrade the dbos schema."""
    refuse_extra_arguments(context)
    with connect(database_url) as connection:
        seconds = None if wait is None else wait.total_seconds()
        if colocate_with is not None or citus.is_coordinator(connection):
            settings = connection_settings(database_url)
            changed = install_cluster(connection, settings, colocate_with, seconds)
        else:
            changed = installer.install(connection, seconds)
    name = quoted(connection.schema)
    say(f"Migrated the {name} schema." if changed else f"The {name} schema is up to date.")


def schema() -> None:
    """Print what migrate runs, as one SQL script for psql."""
    typer.echo(installer.script().encode(), nl=False)
