"""`dbos-pg schedule`."""

from datetime import datetime
from typing import Annotated

import typer

from dbos_pg.cli.options import (
    Application,
    AsJson,
    ClassName,
    ConfigName,
    DatabaseUrl,
    PartitionKey,
    Queue,
    json_option,
    text_option,
    time_option,
)
from dbos_pg.cli.output import say
from dbos_pg.cli.printing import Row, print_json, print_note, print_table, span
from dbos_pg.cli.producing import print_new_id
from dbos_pg.cli.session import call
from dbos_pg.db.calls import NULL

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
Timezone = Annotated[str | None, text_option(metavar="ZONE", help="Such as Europe/Paris.")]
Context = Annotated[str | None, json_option(help="The workflow's second argument.")]
Backfill = Annotated[
    bool | None, typer.Option("--backfill/--no-backfill", help="Make up for missed ticks.")
]
Overlap = Annotated[
    str | None,
    text_option(metavar="POLICY", help="While a run is unfinished: allow, skip, wait or cancel."),
]


def list_schedules(
    application: Annotated[str | None, text_option(help="Of this application.")] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """List schedules, with their next ticks."""
    rows = call(database_url, "list_schedules", application=application)
    if as_json:
        print_json(rows)
        return
    print_table([_summary(row) for row in rows], if_empty="There are no schedules.")
    for row in rows:
        if row["error"] is not None:
            print_note(f"{row['name']} cannot fire", row["error"])
        if row["overlap"] != "allow" or row["skipped_ticks"]:
            print_note(f"{row['name']} has overlap {row['overlap']}", _held_back(row))


def create(
    name: Name,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    cron: Annotated[str, typer.Argument(metavar="CRON", help="In quotes, such as '0 9 * * *'.")],
    timezone: Timezone = None,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    context: Context = None,
    automatic_backfill: Backfill = None,
    overlap: Overlap = None,
    application: Application = None,
    class_name: ClassName = None,
    config_name: ConfigName = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite one that exists.")] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Run a workflow at each tick of a cron expression."""
    call(
        database_url,
        "create_schedule",
        name=name,
        workflow_name=workflow,
        cron=cron,
        timezone=timezone,
        queue_name=queue,
        partition_key=partition_key,
        context=context,
        automatic_backfill=automatic_backfill,
        overlap=overlap,
        application=application,
        class_name=class_name,
        config_name=config_name,
        replace=replace,
    )
    say(f"Created schedule {name}.")


def update(
    name: Name,
    cron: Annotated[str | None, text_option(metavar="EXPR", help="Such as '0 9 * * *'.")] = None,
    timezone: Timezone = None,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    context: Context = None,
    automatic_backfill: Backfill = None,
    overlap: Overlap = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Change the settings that are given. An empty queue or partition key removes it."""
    settings = {
        "cron": cron,
        "timezone": timezone,
        "queue_name": NULL if queue == "" else queue,
        "partition_key": NULL if partition_key == "" else partition_key,
        "context": context,
        "automatic_backfill": automatic_backfill,
        "overlap": overlap,
    }
    if all(value is None for value in settings.values()):
        raise typer.BadParameter("give at least one setting to change")
    call(database_url, "update_schedule", name=name, **settings)
    say(f"Updated schedule {name}.")


def pause(name: Name, database_url: DatabaseUrl = None) -> None:
    """Stop a schedule from firing."""
    call(database_url, "pause_schedule", name=name)
    say(f"Paused schedule {name}.")


def resume(name: Name, database_url: DatabaseUrl = None) -> None:
    """Let a paused schedule fire again."""
    call(database_url, "resume_schedule", name=name)
    say(f"Resumed schedule {name}.")


def trigger(name: Name, as_json: AsJson = False, database_url: DatabaseUrl = None) -> None:
    """Run a schedule's workflow now, and print its id."""
    [row] = call(database_url, "trigger_schedule", name=name)
    print_new_id(row["trigger_schedule"], as_json)


def backfill(
    name: Name,
    since: Annotated[datetime, time_option(help="Ticks after this, such as '3 days ago'.")],
    until: Annotated[datetime | None, time_option(help="And before this. Default: now.")] = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Have workers fire the past ticks that have no run."""
    end = until or datetime.now().astimezone()
    call(database_url, "backfill_schedule", name=name, start_at=since, end_at=end)
    say(f"Workers will backfill schedule {name}.")


def delete(name: Name, database_url: DatabaseUrl = None) -> None:
    """Delete a schedule. The runs that it has fired stay."""
    call(database_url, "delete_schedule", name=name)
    say(f"Deleted schedule {name}.")


def _held_back(row: Row) -> str:
    now = datetime.now().astimezone()
    words = f"{row['skipped_ticks']:,} skipped"
    if row["last_skipped_at"]:
        words += f", the last {span(now - row['last_skipped_at'])} ago"
    if row["waiting_tick"]:
        words += f"; a tick has waited for {span(now - row['waiting_tick'])}"
    return words


def _summary(row: Row) -> Row:
    due = row["next_fire_at"]
    return {
        "schedule": row["name"],
        "workflow": row["workflow_name"],
        "cron": row["cron"],
        "zone": row["timezone"],
        "status": row["status"] + (", backfilling" if row["is_backfilling"] else ""),
        "next in": due and span(due - datetime.now().astimezone()),
    }
