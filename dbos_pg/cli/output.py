"""What the commands tell a person. It goes to standard error, leaving standard output for data."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from dbos_pg.errors import DBOSError

_console = Console(stderr=True, soft_wrap=True)


def say(message: str) -> None:
    _console.print(Text(message))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an error of ours into one line and exit status 1."""
    try:
        yield
    except DBOSError as error:
        _console.print(Text.assemble(("error: ", "bold red"), " ".join(str(error).split())))
        raise SystemExit(1) from None
