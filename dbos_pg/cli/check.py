"""`dbos-pg check`."""

import sys
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.checking.unfinished_workflows import Survey
from dbos_pg.cli.loading import load_app
from dbos_pg.cli.options import AsJson, DatabaseUrl, duration_option
from dbos_pg.cli.output import progress, say
from dbos_pg.cli.printing import Row, print_json, print_lines, print_note
from dbos_pg.cli.schema_option import Schema
from dbos_pg.cli.session import session

DEFAULT_SECONDS_EACH = 10
IDS_SHOWN = 5


def check(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:APP", help="The app to check, such as shop.main:app.")
    ],
    skip_other_versions: Annotated[
        bool, typer.Option("--skip-other-versions", help="Their own workers will stay.")
    ] = False,
    parked: Annotated[bool, typer.Option("--parked", help="Replay parked ones too.")] = False,
    timeout: Annotated[
        timedelta | None, duration_option(help="For each replay. Default: 10s.")
    ] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    schema: Schema = None,
) -> None:
    """List the unfinished workflows that this code would strand or fail to replay."""
    seconds = DEFAULT_SECONDS_EACH if timeout is None else timeout.total_seconds()
    checked = 0
    findings: list[Row] = []
    # What the app prints must not be taken for the report.
    with redirect_stdout(sys.stderr):
        app = load_app(target, schema)
        with session(database_url or app._own_url(), app.schema) as database:
            survey = Survey(app, database.connection)
            ids = survey.workflow_ids(
                with_parked=parked, with_other_versions=not skip_other_versions
            )
            with progress("Replaying", len(ids)) as report:
                for workflow_id, name, fault in survey.verdicts(ids, seconds):
                    checked += 1
                    report(checked)
                    if fault is not None:
                        findings.append(
                            {"workflow_id": workflow_id, "name": name, **fault._asdict()}
                        )
    if as_json:
        print_json(findings)
    else:
        _print(findings)
    say(f"Unfinished workflows of {app.name}: {checked:,} checked, {len(findings):,} at risk.")
    if findings:
        raise typer.Exit(1)


def _print(findings: list[Row]) -> None:
    groups: dict[tuple[str, str], list[str]] = {}
    for each in findings:
        key = (f"{each['problem']}: {each['name']}", each["detail"])
        groups.setdefault(key, []).append(each["workflow_id"])
    for (heading, detail), ids in groups.items():
        print_note(heading, " ".join(detail.split()))
        print_lines(f"    {each}" for each in ids[:IDS_SHOWN])
        if len(ids) > IDS_SHOWN:
            print(f"    and {len(ids) - IDS_SHOWN:,} more, which --json lists")
