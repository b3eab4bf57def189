"""Options that several commands take."""

from typing import Annotated

import typer

from dbos_pg.errors import InvalidArgument

DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database-url",
        metavar="URL",
        help="The database. Without it, DBOS_DATABASE_URL or libpq's own settings.",
    ),
]


def refuse_extra_arguments(context: typer.Context) -> None:
    """The parser would quote a stray argument, which is most likely a URL with its password."""
    if context.args:
        raise InvalidArgument("too many arguments. A database's URL goes after --database-url.")
