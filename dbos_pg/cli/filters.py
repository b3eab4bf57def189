"""The options that select workflows, which any command can be given, and the pages they select."""

import functools
import json
import sys
from collections.abc import Callable
from datetime import datetime
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from dbos_pg.cli.options import text_option
from dbos_pg.cli.output import progress, say_as_is
from dbos_pg.cli.parsing import parse_attributes, parse_time, parse_unambiguous_time
from dbos_pg.cli.printing import Row
from dbos_pg.cli.session import Session, session
from dbos_pg.core.attribute_parsing import is_pairs, read_pairs
from dbos_pg.core.default_queue import stored_name
from dbos_pg.db.calls import to_json

# Arguments for dbos.list_workflows. Empty if no option was given.
Filters = dict[str, Any]
Command = Callable[..., None]
Times = list[datetime] | None
_OptionalIds = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID", help="Ids, or - to read one a line. Or give filters instead."),
]

PAGE_SIZE = 1000
_DESTINATIONS = {
    "queue": "--on-queue",
    "partition_key": "--in-partition",
    "version": "--of-version",
}
# How repeats of these become one argument. The rest go in any_of.
_MERGED: dict[str, Callable[[Any], object]] = {
    "status": ",".join,
    "created_after": min,
    "created_before": max,
    "ended_after": min,
    "ended_before": max,
    "state": str,
    "forked": bool,
}


def _texts(*names: str, help: str, metavar: str = "NAME") -> Any:
    return Annotated[list[str] | None, text_option(*names, metavar=metavar, help=help)]


def _options(*, only_reads: bool) -> dict[str, Any]:
    """By parameter of dbos.list_workflows."""

    def names(short: str, long: str) -> list[str]:
        return [short, long] if only_reads else [long]

    def times(name: str, help: str) -> Any:
        parser = parse_time if only_reads else parse_unambiguous_time
        return Annotated[Times, typer.Option(name, parser=parser, metavar="TIME", help=help)]

    statuses = "pending, enqueued, delayed, success, error, cancelled or parked."
    forked = typer.Option("--forked/--not-forked", help="With a fork, or with none yet.")
    state = text_option("--state", metavar="STATE", help="running, suspended or waiting.")
    attributes = typer.Option(
        "--attributes", parser=parse_attributes, metavar="JSON", help="With these, or key=value."
    )
    return {
        "status": _texts("--status", metavar="STATUS", help=statuses),
        "name": _texts("--name", help="Of this workflow function."),
        "queue_name": _texts(*names("--queue", "--on-queue"), help="On this one, or '(default)'."),
        "partition_key": _texts(
            *names("--partition-key", "--in-partition"), metavar="KEY", help="In this partition."
        ),
        "version": _texts(*names("--version", "--of-version"), help="Of this version."),
        "created_after": times("--since", "Created from, as '2h ago'."),
        "created_before": times("--until", "Created before."),
        "ended_after": times("--ended-since", "Ended from."),
        "ended_before": times("--ended-until", "Ended before."),
        "state": Annotated[str | None, state],
        "cause": _texts("--cause", metavar="KEY", help="In this group of `workflow failures`."),
        "error": _texts("--error", metavar="TEXT", help="Failed, with this in its error."),
        "failed_step": _texts("--failed-step", help="Failed at this step."),
        "forked": Annotated[bool | None, forked],
        "forked_from": _texts("--forked-from", metavar="ID", help="Forks of this one."),
        "parent_id": _texts("--parent", metavar="ID", help="Children of this one."),
        "application": _texts("--application", help="Of this application."),
        "schedule_name": _texts("--schedule", help="Fired by this schedule."),
        "attributes": Annotated[list[str] | None, attributes],
        "id_prefix": _texts("--id-prefix", metavar="TEXT", help="By id's start."),
    }


def with_filters(command: Command) -> Command:
    """Give a command the options, in place of its parameter `filters`."""

    def run(filters: Filters, **given: Any) -> None:
        command(filters=filters, **given)

    own = [each for each in signature(command).parameters.values() if each.name != "filters"]
    return _extended(command, run, own, _options(only_reads=True))


def with_selection(command: Command, *, refuses_families: bool = False) -> Command:
    """Let a command that changes workflows take the options, or `-`, instead of its `ids`."""

    def run(filters: Filters, ids: list[str] | None, **given: Any) -> None:
        if bool(ids) == bool(filters):
            raise typer.BadParameter("give either ids, or filters such as --status")
        if ids:
            command(ids=_read(ids), **given)
            return
        _refuse_slips(filters, given)
        with session(given["database_url"]) as database:
            rows = select(database, filters | {"oldest_first": True})
        if refuses_families:
            _refuse_families(rows)
        # Whatever was selected may be running by now, and a resume would start its step again.
        if "only_stopped" in given:
            given["only_stopped"] = True
        say_as_is(f"The filters select {len(rows):,} workflow(s).")
        command(ids=[row["workflow_id"] for row in rows], **given)

    ids, *rest = signature(command).parameters.values()
    own = [ids.replace(annotation=_OptionalIds, default=None), *rest]
    return _extended(command, run, own, _options(only_reads=False))


def _read(ids: list[str]) -> list[str]:
    if ids == ["-"]:
        ids = [line.rstrip("\r\n") for line in sys.stdin if line.strip()]
    return list(dict.fromkeys(ids))


def _refuse_slips(filters: Filters, given: dict[str, Any]) -> None:
    """Each of these would change more than was most likely meant."""
    for name, option in _DESTINATIONS.items():
        if given.get(name) is not None:
            raise typer.BadParameter(
                f"here it says where workflows go. To select by it, use {option}. To move those "
                "that filters select, pipe `workflow list --all --ids` into this command",
                param_hint=f"--{name.replace('_', '-')}",
            )
    any_of = filters.get("any_of", {})
    attributes = [json.loads(each) for each in any_of.get("attributes", ())]
    for option, is_empty in [
        ("--id-prefix", "" in any_of.get("id_prefix", ())),
        ("--attributes", {} in attributes),
    ]:
        if is_empty:
            raise typer.BadParameter("an empty one would select everything", param_hint=option)
    if len({frozenset(each) for each in attributes if isinstance(each, dict)}) > 1:
        raise typer.BadParameter(
            "repeats select workflows with any of them. To need all, put the keys in one object",
            param_hint="--attributes",
        )


def _refuse_families(rows: list[Row]) -> None:
    """A child's error is often its parent's too, so one filter finds both."""
    ids = {row["workflow_id"] for row in rows}
    for row in rows:
        if row["parent_id"] in ids:
            raise typer.BadParameter(
                f"the filters select both {row['parent_id']!r} and its child "
                f"{row['workflow_id']!r}, whose work would be done twice. Add --name"
            )


def _extended(
    command: Command, run: Command, own: list[Parameter], options: dict[str, Any]
) -> Command:
    @functools.wraps(command)
    def extended(**given: Any) -> None:
        filters = _as_filters({name: given.pop(f"by_{name}") for name in options})
        run(filters, **given)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in own] + [
        Parameter(f"by_{name}", Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in options.items()
    ]
    extended.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {each.name: each.annotation for each in parameters}
    return extended


def _as_filters(options: dict[str, Any]) -> Filters:
    given = {name: value for name, value in options.items() if value not in (None, [])}
    if "queue_name" in given:
        given["queue_name"] = [each and stored_name(each) for each in given["queue_name"]]
    if "attributes" in given:
        given["attributes"] = [
            each
            for text in given["attributes"]
            for each in (read_pairs(text) if is_pairs(text) else [text])
        ]
    filters = {name: merge(given.pop(name)) for name, merge in _MERGED.items() if name in given}
    return filters | ({"any_of": given} if given else {})


def as_arguments(filters: Filters) -> dict[str, Any]:
    return filters | ({"any_of": to_json(filters["any_of"])} if "any_of" in filters else {})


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
                **as_arguments(filters),
            )
            rows += page
            if len(page) < size:
                break
            last = page[-1]
            report(len(rows))
    return rows
