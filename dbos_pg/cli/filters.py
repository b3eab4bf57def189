"""The options that select workflows, which any command can be given, and the pages they select."""

import functools
from collections.abc import Callable
from datetime import datetime
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from dbos_pg.cli.options import json_option, text_option, time_option
from dbos_pg.cli.output import progress
from dbos_pg.cli.printing import Row
from dbos_pg.cli.session import Session
from dbos_pg.core.default_queue import stored_name
from dbos_pg.db.calls import to_json

# Arguments for dbos.list_workflows. Empty if no option was given.
Filters = dict[str, Any]
Command = Callable[..., None]
Times = list[datetime] | None

PAGE_SIZE = 1000
# How repeats of these become one argument. The rest go in any_of.
_MERGED: dict[str, Callable[[Any], object]] = {
    "status": ",".join,
    "created_after": min,
    "created_before": max,
    "forked": bool,
}


def _texts(*names: str, help: str, metavar: str = "NAME") -> Any:
    return Annotated[list[str] | None, text_option(*names, metavar=metavar, help=help)]


def _options(*, has_short_names: bool) -> dict[str, Any]:
    """By parameter of dbos.list_workflows."""

    def names(short: str, long: str) -> list[str]:
        return [short, long] if has_short_names else [long]

    statuses = "pending, enqueued, delayed, success, error, cancelled or parked."
    forked = typer.Option("--forked/--not-forked", help="With a fork, or with none yet.")
    return {
        "status": _texts("--status", metavar="STATUS", help=statuses),
        "name": _texts("--name", help="Of this workflow function."),
        "queue_name": _texts(*names("--queue", "--on-queue"), help="On this one, or '(default)'."),
        "partition_key": _texts(
            *names("--partition-key", "--in-partition"), metavar="KEY", help="In this partition."
        ),
        "version": _texts(*names("--version", "--of-version"), help="Of this version."),
        "created_after": Annotated[Times, time_option("--since", help="Created from, as '2h ago'.")],
        "created_before": Annotated[Times, time_option("--until", help="Created before.")],
        "error": _texts("--error", metavar="TEXT", help="Failed, with this in its error."),
        "failed_step": _texts("--failed-step", help="Failed at this step."),
        "forked": Annotated[bool | None, forked],
        "forked_from": _texts("--forked-from", metavar="ID", help="Forks of this one."),
        "parent_id": _texts("--parent", metavar="ID", help="Children of this one."),
        "application": _texts("--application", help="Of this application."),
        "schedule_name": _texts("--schedule", help="Fired by this schedule."),
        "attributes": Annotated[list[str] | None, json_option("--attributes", help="With these.")],
        "id_prefix": _texts("--id-prefix", metavar="TEXT", help="By id's start."),
    }


def with_filters(command: Command, *, has_short_names: bool = True) -> Command:
    """Give a command the options, in place of its parameter `filters`. Each may be repeated.

    The short names are --queue, --partition-key and --version.
    """
    options = _options(has_short_names=has_short_names)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        filters = _as_filters({name: given.pop(f"by_{name}") for name in options})
        command(filters=filters, **given)

    parameters = [
        *(each for each in signature(command).parameters.values() if each.name != "filters"),
        *(
            Parameter(f"by_{name}", Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
        ),
    ]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _as_filters(options: dict[str, Any]) -> Filters:
    given = {name: value for name, value in options.items() if value not in (None, [])}
    if "queue_name" in given:
        given["queue_name"] = [each and stored_name(each) for each in given["queue_name"]]
    filters = {name: merge(given.pop(name)) for name, merge in _MERGED.items() if name in given}
    return filters | ({"any_of": to_json(given)} if given else {})


def select(
    database: Session, filters: Filters, last: Row | None = None, limit: int | None = None
) -> list[Row]:
    """The workflows that match, from the one after `last`."""
    rows: list[Row] = []
    with progress("Listing") as report:
        while size := PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(rows)):
            page = database.call(
                "list_workflows",
                after_created_at=last and last["created_at"],
                after_id=last and last["workflow_id"],
                max_rows=size,
                **filters,
            )
            rows += page
            if len(page) < size:
                break
            last = page[-1]
            report(len(rows))
    return rows
