"""`dbos-pg bulk`, and the start of a bulk action by `--spread`."""

import time
from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl, duration_option
from dbos_pg.cli.output import is_dry_run, progress, say, say_as_is
from dbos_pg.cli.printing import Row, print_fields, print_json, print_table
from dbos_pg.cli.session import Session, call, session
from dbos_pg.db.schema_name import command_option

POLL_SECONDS = 0.1

Spread = Annotated[
    timedelta | None,
    duration_option(help="Have workers do it in the background, over this long. 0s is at once."),
]
ActionId = Annotated[
    int, typer.Argument(metavar="ID", min=1, max=2**63 - 1, help="A bulk action's id.")
]
Limit = Annotated[int, typer.Option(min=1, max=2**31 - 1, help="The most to show.")]


def start(
    action: str,
    ids: list[str],
    spread: timedelta,
    force: bool,
    as_json: bool,
    database_url: str | None,
    **unsupported: object,
) -> None:
    for name, value in unsupported.items():
        if value:
            raise typer.BadParameter(
                "it does not go with --spread", param_hint=f"--{name.replace('_', '-')}"
            )
    if is_dry_run.get():
        _preview(action, ids, force, as_json, database_url)
        return
    with session(database_url) as database:
        [started] = database.call(
            "start_bulk_action", action=action, workflow_ids=ids, spread_over=spread, force=force
        )
        action_id = started["start_bulk_action"]
        [row] = database.call("list_bulk_actions", action_id=action_id)
    if as_json:
        print_json(row)
    else:
        print(action_id)
    option = command_option(database.connection.schema)
    say(
        f"Started bulk action {action_id}, to {action} up to {row['total'] - row['skipped']:,} "
        f"workflow(s). `dbos-pg bulk run {action_id}{option}` follows it, and needs no worker."
    )


def _preview(action: str, ids: list[str], force: bool, as_json: bool, url: str | None) -> None:
    rows = call(url, "preview_bulk_action", action=action, workflow_ids=ids)
    if as_json:
        print_json(rows)
    else:
        print_table(rows, if_empty="No workflow was selected.", clip_last=True)
    touched = (row for row in rows if row["outcome"] == "ready" or (force and row["needs_force"]))
    say_as_is(f"It would {action} {sum(row['workflows'] for row in touched):,} workflow(s).")


def list_actions(
    limit: Limit = 50, as_json: AsJson = False, database_url: DatabaseUrl = None
) -> None:
    """List bulk actions, newest first."""
    rows = call(database_url, "list_bulk_actions", max_rows=limit)
    if as_json:
        print_json(rows)
        return
    shown = ("action_id", "action", "status", "done", "skipped", "remaining", "started_at")
    lines = [{name: row[name] for name in shown} for row in rows]
    print_table(lines, if_empty="There is no bulk action.")


def show(
    action_id: ActionId,
    limit: Limit = 50,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Show a bulk action's progress, and the workflows that it skipped."""
    with session(database_url) as database:
        _show(database, action_id, limit, as_json)


def run(action_id: ActionId, as_json: AsJson = False, database_url: DatabaseUrl = None) -> None:
    """Carry out a bulk action, with or without workers, until it ends."""
    with session(database_url) as database:
        with progress(f"Bulk action {action_id}") as report:
            while True:
                [advanced] = database.call("advance_bulk_action", action_id=action_id)
                [row] = database.call("list_bulk_actions", action_id=action_id)
                if row["status"] != "running":
                    break
                report(row["total"] - row["remaining"])
                if not advanced["advance_bulk_action"]:
                    time.sleep(POLL_SECONDS)
        _show(database, action_id, 50, as_json)
    if row["done"] < row["total"]:
        raise typer.Exit(1)


def stop(action_id: ActionId, database_url: DatabaseUrl = None) -> None:
    """Leave the rest of a bulk action's workflows alone."""
    with session(database_url) as database:
        [answer] = database.call("stop_bulk_action", action_id=action_id)
        [row] = database.call("list_bulk_actions", action_id=action_id)
    if answer["stop_bulk_action"] == "stopped":
        say(f"Stopped bulk action {action_id}, with {row['remaining']:,} workflow(s) left alone.")
    else:
        say_as_is(f"Bulk action {action_id} has already ended.")


def _show(database: Session, action_id: int, limit: int, as_json: bool) -> None:
    skipped = database.call("list_skipped_workflows", action_id=action_id, max_rows=limit)
    [row] = database.call("list_bulk_actions", action_id=action_id)
    lines: list[Row] = [
        {name: each[name] for name in ("workflow_id", "outcome", "reason")} for each in skipped
    ]
    if as_json:
        print_json(row | {"skipped_workflows": lines})
        return
    print_fields(row)
    if lines:
        print()
        print_table(lines, if_empty="")
    if row["skipped"] > len(lines):
        say(f"These are the first {len(lines):,}. `dbos-pg bulk show --limit` lists more.")
