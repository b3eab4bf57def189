"""The `dbos-pg` command."""

import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from dbos_pg.cli.audit import audit_log
from dbos_pg.cli.check import check
from dbos_pg.cli.demo import demo
from dbos_pg.cli.dev import dev
from dbos_pg.cli.groups import bulk, queue, schedule, workflow
from dbos_pg.cli.loading import load_app
from dbos_pg.cli.options import DiscreetCommand, refuse_misplaced_url
from dbos_pg.cli.output import reporting_errors
from dbos_pg.cli.schema import migrate, schema
from dbos_pg.cli.schema_option import environment, with_schema
from dbos_pg.cli.status import status
from dbos_pg.cli.timings import timings
from dbos_pg.cli.ui import ui
from dbos_pg.cli.worker import worker
from dbos_pg.errors import DBOSError

cli = typer.Typer(
    help="Durable workflows for Python, with Postgres as the engine.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    # Its tracebacks can show local variables, and one of those is the database's URL.
    pretty_exceptions_enable=False,
)
cli.command(context_settings={"allow_interspersed_args": False})(with_schema(dev))
cli.command(context_settings={"allow_extra_args": True})(with_schema(migrate))
cli.command()(with_schema(schema))
cli.command(context_settings={"allow_extra_args": True})(with_schema(worker))
cli.command(cls=DiscreetCommand)(with_schema(status))
cli.command(cls=DiscreetCommand)(with_schema(check))
cli.command(cls=DiscreetCommand)(with_schema(audit_log))
cli.command(cls=DiscreetCommand)(with_schema(timings))
cli.add_typer(workflow)
cli.add_typer(bulk)
cli.add_typer(queue)
cli.add_typer(schedule)
cli.command(context_settings={"allow_extra_args": True})(with_schema(ui))
cli.command(cls=DiscreetCommand)(with_schema(demo))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"dbos-pg {metadata.version('dbos-pg')}")
        raise typer.Exit


@cli.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def run_for_app(target: str, arguments: Sequence[str], *, program: str) -> None:
    """Run a command on the app MODULE:APP and its database, as part of another `program`.

    A failure is reported, and raises SystemExit.
    """
    words, variables = list(arguments), {}
    try:
        with reporting_errors():
            refuse_misplaced_url([program, *words])
            if words[:1] in (["worker"], ["check"]):
                words.insert(1, target)
            else:
                app = load_app(target)
                variables["DBOS_SCHEMA"] = app.schema
                if url := app._own_url():
                    # As an option's default, the help would show its password.
                    variables["DBOS_DATABASE_URL"] = url
            try:
                with environment(**variables):
                    cli(words, prog_name=program)
            except DBOSError as error:
                error.args = (str(error).replace("`dbos-pg migrate", f"`{program} migrate"),)
                raise
    except SystemExit as ending:
        if ending.code:
            raise


def main() -> None:
    with reporting_errors():
        refuse_misplaced_url(sys.argv)
        cli(prog_name="dbos-pg")
