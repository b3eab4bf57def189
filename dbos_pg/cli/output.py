"""What the commands tell a person. It goes to standard error, leaving standard output for data."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.text import Text

from dbos_pg.errors import DBOSError

SECONDS_BETWEEN_PROGRESS_LINES = 2

is_dry_run = ContextVar("is_dry_run", default=False)

_console = Console(stderr=True, soft_wrap=True)
# Control characters, those that break or reorder a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on, as JSON does."""
    return _UNSAFE.sub(lambda found: "\\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)


def say(message: str) -> None:
    say_as_is(_as_forecast(message) if is_dry_run.get() else message)


def say_as_is(message: str) -> None:
    """For words that hold in a dry run too."""
    _console.print(Text(printable(message)))


def _as_forecast(message: str) -> str:
    # Most reports are like "Paused queue mail."
    if re.match(r"([A-Z][a-z]+ed|Sent|Set)\b", message):
        return f"Would have {message[0].lower()}{message[1:]}"
    return f"Without --dry-run: {message}"


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how many are done. Off a terminal, quick work says nothing."""
    said_at = time.monotonic()

    def describe(done: int) -> str:
        return f"{label}: {done:,}" + ("" if total is None else f" of {total:,}")

    def log(done: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= SECONDS_BETWEEN_PROGRESS_LINES:
            said_at = time.monotonic()
            say(describe(done))

    if _console.is_terminal:
        with _console.status(Text(label)) as status:
            yield lambda done: status.update(Text(describe(done)))
    else:
        yield log


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an error of ours into one line and exit status 1."""
    try:
        yield
    except DBOSError as error:
        hints = [f"({hint})" for hint in getattr(error, "__notes__", ())]
        message = " ".join(" ".join([str(error), *hints]).split())
        _console.print(Text.assemble(("error: ", "bold red"), printable(message)))
        raise SystemExit(1) from None
