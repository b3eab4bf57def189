"""`dbos-pg workflow move`."""

from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl
from dbos_pg.cli.output import say
from dbos_pg.cli.printing import print_json
from dbos_pg.cli.session import call


def move(
    from_version: Annotated[str, typer.Argument(metavar="FROM_VERSION")],
    to_version: Annotated[str, typer.Argument(metavar="TO_VERSION")],
    limit: Annotated[int, typer.Option(min=1, max=2**31 - 1, help="The most to move.")] = 10_000,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Give a version's unfinished workflows that no worker holds to another version."""
    named = {"from_version": from_version, "to_version": to_version}
    [row] = call(database_url, "move_workflows", **named, max_rows=limit)
    moved = row["move_workflows"]
    say(f"Moved {moved:,} from version {from_version} to {to_version}.")
    if as_json:
        print_json(named | {"workflows": moved})
