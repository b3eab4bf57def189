"""The `dbos-pg workflow` commands that change any number of workflows."""

from collections import Counter
from collections.abc import Container
from datetime import timedelta
from typing import Annotated

import typer

from dbos_pg.cli import bulk_actions
from dbos_pg.cli.bulk_actions import Spread
from dbos_pg.cli.options import (
    AsJson,
    DatabaseUrl,
    PartitionKey,
    Queue,
    Version,
    duration_option,
    text_option,
)
from dbos_pg.cli.output import is_dry_run, progress, say, say_as_is
from dbos_pg.cli.printing import Row, print_json, print_table
from dbos_pg.cli.session import Session, session
from dbos_pg.errors import DBOSError

# Each batch is a transaction, so that no workflow stays locked for long.
BATCH_SIZE = 500

Ids = Annotated[
    list[str],
    typer.Argument(metavar="ID...", help="Workflow ids. - reads standard input, one a line."),
]
Children = Annotated[bool, typer.Option("--children", help="Their descendants too.")]
Force = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Even if other tasks' or at_most_once steps run again. With --spread, despite any "
        "caution.",
    ),
]
ForceSpread = Annotated[
    bool, typer.Option("--force", help="With --spread, take those too that a caution would skip.")
]
OnlyStopped = Annotated[
    bool, typer.Option("--only-stopped", help="Leave alone any that is not cancelled or parked.")
]
FromStep = Annotated[int, typer.Option(min=0, metavar="N", help="The first step to run again.")]


def cancel(
    ids: Ids,
    children: Children = False,
    grace: Annotated[
        timedelta | None, duration_option(help="Give their bodies this long to clean up.")
    ] = None,
    spread: Spread = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Cancel workflows."""
    if spread is not None:
        bulk_actions.start(
            "cancel", ids, spread, False, as_json, database_url, children=children, grace=grace
        )
    elif grace:
        how = {"grace": grace, "children": children}
        _apply("request_cancels", "requested", ids, as_json, database_url, **how)
    else:
        _apply("cancel_workflows", "cancelled", ids, as_json, database_url, children=children)


def delete(
    ids: Ids,
    children: Children = False,
    spread: Spread = None,
    force: ForceSpread = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Delete workflows in any status, with their steps and messages."""
    if spread is not None:
        bulk_actions.start("delete", ids, spread, force, as_json, database_url, children=children)
        return
    _apply("delete_workflows", "deleted", ids, as_json, database_url, children=children)


def resume(
    ids: Ids,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    only_stopped: OnlyStopped = False,
    children: Children = False,
    spread: Spread = None,
    force: ForceSpread = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Put cancelled or parked workflows back on their queues."""
    if spread is not None:
        others = {"queue": queue, "partition_key": partition_key, "children": children}
        bulk_actions.start("resume", ids, spread, force, as_json, database_url, **others)
        return
    to = {"queue_name": queue, "partition_key": partition_key}
    which = {"only_stopped": only_stopped or None, "children": children or None}
    _apply("resume_workflows", "resumed", ids, as_json, database_url, **to, **which)


def retry(
    ids: Ids,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    version: Version = None,
    force: Force = False,
    spread: Spread = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Run failed workflows again, from the step that failed."""
    to = {"queue_name": queue, "partition_key": partition_key, "version": version}
    if spread is not None:
        others = {"queue": queue, "partition_key": partition_key, "version": version}
        bulk_actions.start("retry", ids, spread, force, as_json, database_url, **others)
    elif is_dry_run.get():
        _explain_retry(ids, as_json, database_url, force=force or None, **to)
    else:
        _apply("retry_workflows", "retried", ids, as_json, database_url, force=force or None, **to)


def retry_now(ids: Ids, as_json: AsJson = False, database_url: DatabaseUrl = None) -> None:
    """Have steps that are backing off make their next attempt at once."""
    _apply("retry_workflows_now", "retried", ids, as_json, database_url)


def rewind(
    ids: Ids,
    from_step: FromStep,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    version: Version = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Forget finished workflows' later steps, and run them again."""
    to = {"queue_name": queue, "partition_key": partition_key, "version": version}
    _apply("rewind_workflows", "rewound", ids, as_json, database_url, start_step=from_step, **to)


def fork(
    ids: Ids,
    from_step: FromStep = 0,
    new_id: Annotated[str | None, text_option(metavar="ID", help="The id of one fork.")] = None,
    queue: Queue = None,
    partition_key: PartitionKey = None,
    version: Version = None,
    timeout: Annotated[timedelta | None, duration_option(help="Cancel it after this.")] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Start copies of workflows, which keep the earlier steps."""
    to = {"queue_name": queue, "partition_key": partition_key, "version": version}
    arguments = {"start_step": from_step, "timeout": timeout, **to}
    if new_id is None:
        _apply("fork_workflows", "forked", ids, as_json, database_url, **arguments)
        return
    if len(ids) != 1:
        raise typer.BadParameter("it takes exactly one workflow to fork", param_hint="--new-id")
    with session(database_url) as database:
        database.call("fork_workflow", workflow_id=ids[0], new_workflow_id=new_id, **arguments)
    row = {"workflow_id": ids[0], "outcome": "forked", "fork_id": new_id}
    print_outcomes([row], "forked", as_json, database.unchanged)


def print_outcomes(
    rows: list[Row], wanted: str, as_json: bool, unchanged: Container[str] = ()
) -> None:
    """Programs read the engine's own word in JSON. People are told where that changed nothing."""
    shown = [_as_shown(row, wanted, () if as_json else unchanged) for row in rows]
    if as_json:
        print_json(shown)
    else:
        print_table(shown, if_empty="No workflow was selected.")
    if len(rows) > 1:
        _say_counts([_as_shown(row, wanted, unchanged) for row in rows])


def _as_shown(row: Row, wanted: str, unchanged: Container[str]) -> Row:
    if row["workflow_id"] in unchanged:
        return row | {"outcome": "unchanged"}
    if is_dry_run.get() and row["outcome"] == wanted:
        # A fork that was rolled back has no id.
        return row | {"outcome": f"would_be_{wanted}"} | dict.fromkeys(row.keys() & {"fork_id"})
    return row


def _say_counts(rows: list[Row]) -> None:
    counts = Counter(row["outcome"].replace("_", " ") for row in rows)
    say_as_is(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) + ".")


def _apply(
    function: str, wanted: str, ids: list[str], as_json: bool, url: str | None, **arguments: object
) -> None:
    """Exits with 1 unless each workflow that was named had the `wanted` outcome."""
    done: dict[str, Row] = {}
    with session(url) as database:
        try:
            _in_batches(database, function, ids, done, **arguments)
        finally:
            # Earlier batches have committed, whatever stopped this one.
            if done or not ids:
                print_outcomes(list(done.values()), wanted, as_json, database.unchanged)
    if any(row["outcome"] == "would_repeat" for row in done.values()):
        say(
            "Other tasks' or at_most_once steps would run again: "
            "--dry-run lists them, and --force goes ahead."
        )
    if any(done[each]["outcome"] != wanted for each in ids):
        raise typer.Exit(1)


def _in_batches(
    database: Session, function: str, ids: list[str], done: dict[str, Row], **arguments: object
) -> None:
    with progress(function.partition("_")[0].capitalize(), len(ids)) as report:
        for start in range(0, len(ids), BATCH_SIZE):
            batch = ids[start : start + BATCH_SIZE]
            # An earlier batch may have reached some as descendants.
            rest = [each for each in batch if each not in done]
            for row in database.call(function, workflow_ids=rest, **arguments):
                done.setdefault(row["workflow_id"], row)
            report(start + len(batch))


def _explain_retry(ids: list[str], as_json: bool, url: str | None, **arguments: object) -> None:
    """Its data are the steps that would be forgotten, which even a reader may ask for."""
    with session(url) as database:
        rows = [row for each in ids for row in database.call("explain_retry", workflow_id=each)]
    if as_json:
        print_json(rows)
    else:
        print_table(rows, if_empty="No recorded step would run again.")
    done: dict[str, Row] = {}
    try:
        with session(url) as database:
            _in_batches(database, "retry_workflows", ids, done, **arguments)
    except DBOSError as refusal:
        say(f"error: {refusal}")
    if done:
        _say_counts([_as_shown(row, "retried", ()) for row in done.values()])
