"""`dbos-pg queue`."""

from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.cli.options import Application, AsJson, DatabaseUrl, duration_option, text_option
from dbos_pg.cli.output import say
from dbos_pg.cli.parsing import parse_limit, parse_rate
from dbos_pg.cli.printing import Row, print_json, print_table, span
from dbos_pg.cli.session import Session, call, session
from dbos_pg.core.default_queue import shown_name

Name = Annotated[str, typer.Argument(metavar="NAME", help="The queue's name.")]
Total = Annotated[str | None, text_option(metavar="N", help="At most N at once, or none.")]
Each = Annotated[str | None, text_option(metavar="N", help="The same, for each worker.")]
Rate = Annotated[str | None, text_option(metavar="RATE", help="Such as 100/min, or none.")]
Partition = Annotated[str | None, text_option(metavar="N", help="For each partition.")]
PartitionRate = Annotated[str | None, text_option(metavar="RATE", help="For each partition.")]
Polling = Annotated[timedelta | None, duration_option(help="How often workers look.")]
Strict = Annotated[
    bool | None, typer.Option(help="Refuse unknown workflows, and arguments that do not fit.")
]


def list_queues(as_json: AsJson = False, database_url: DatabaseUrl = None) -> None:
    """List queues, with their unfinished workflows and their limits."""
    with session(database_url) as database:
        rows = read_queues(database)
    if as_json:
        print_json(rows)
    else:
        print_queues(rows)


def register(
    name: Name,
    concurrency: Total = None,
    worker_concurrency: Each = None,
    rate_limit: Rate = None,
    partition_concurrency: Partition = None,
    partition_worker_concurrency: Partition = None,
    partition_rate_limit: PartitionRate = None,
    polling_interval: Polling = None,
    application: Application = None,
    database_url: DatabaseUrl = None,
    strict: Strict = False,
) -> None:
    """Create a queue, or overwrite all its settings."""
    call(
        database_url,
        "register_queue",
        name=name,
        application=application,
        on_conflict="always",
        polling_interval=polling_interval,
        strict=strict,
        **_limits("", concurrency, worker_concurrency, rate_limit),
        **_limits(
            "partition_", partition_concurrency, partition_worker_concurrency, partition_rate_limit
        ),
    )
    say(f"Registered queue {name}.")


def update(
    name: Name,
    concurrency: Total = None,
    worker_concurrency: Each = None,
    rate_limit: Rate = None,
    partition_concurrency: Partition = None,
    partition_worker_concurrency: Partition = None,
    partition_rate_limit: PartitionRate = None,
    polling_interval: Polling = None,
    database_url: DatabaseUrl = None,
    strict: Strict = None,
) -> None:
    """Change the settings that are given."""
    settings = {
        "polling_interval": polling_interval,
        "strict": strict,
        **_limits("", concurrency, worker_concurrency, rate_limit),
        **_limits(
            "partition_", partition_concurrency, partition_worker_concurrency, partition_rate_limit
        ),
    }
    if all(value is None for value in settings.values()):
        raise typer.BadParameter("give at least one setting to change")
    call(database_url, "update_queue", name=name, **settings)
    say(f"Updated queue {name}.")


def pause(name: Name, database_url: DatabaseUrl = None) -> None:
    """Stop a queue from starting workflows. Those that have started go on."""
    call(database_url, "pause_queue", name=name)
    say(f"Paused queue {name}.")


def resume(name: Name, database_url: DatabaseUrl = None) -> None:
    """Let a paused queue start workflows again."""
    call(database_url, "resume_queue", name=name)
    say(f"Resumed queue {name}.")


def delete(
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even with unfinished workflows.")] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Delete a queue."""
    call(database_url, "delete_queue", name=name, force=force)
    say(f"Deleted queue {name}.")


def read_queues(database: Session) -> list[Row]:
    return database.query("select * from dbos.queue_stats order by name")


def print_queues(rows: list[Row]) -> None:
    print_table([_summary(row) for row in rows], if_empty="There are no queues.")


def _limits(prefix: str, total: str | None, each: str | None, rate: str | None) -> Row:
    option = f"--{prefix.replace('_', '-')}"
    limit, period = parse_rate(f"{option}rate-limit", rate)
    return {
        f"{prefix}concurrency": parse_limit(f"{option}concurrency", total),
        f"{prefix}worker_concurrency": parse_limit(f"{option}worker-concurrency", each),
        f"{prefix}rate_limit": limit,
        f"{prefix}rate_period": period,
    }


def _summary(row: Row) -> Row:
    name = shown_name(row["name"] or "(direct)")
    if row["is_paused"]:
        name += " (paused)"
    elif not row["is_registered"] and name == row["name"]:
        name += " (unknown)"
    limits = [_describe_limits(row, ""), _describe_limits(row, "partition_")]
    if row["is_strict"]:
        limits.append("strict")
    return {
        "queue": name,
        "ready": row["enqueued"],
        "delayed": row["delayed"],
        "running": row["running"],
        "waiting": row["suspended"],
        "oldest": row["oldest_wait"],
        "limits": "; ".join(filter(None, limits)) or None,
    }


def _describe_limits(row: Row, prefix: str) -> str:
    parts = []
    if total := row[f"{prefix}concurrency"]:
        parts.append(f"{total} at once")
    if each := row[f"{prefix}worker_concurrency"]:
        parts.append(f"{each}/worker")
    if limit := row[f"{prefix}rate_limit"]:
        parts.append(f"{limit}/{span(row[f'{prefix}rate_period'])}")
    return ("partition: " if prefix and parts else "") + ", ".join(parts)
