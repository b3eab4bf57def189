"""Data on standard output: tables, fields and JSON. It is plain text, with no markup or colour."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from rich.cells import cell_len

from dbos_pg.cli.output import printable, say

Row = dict[str, Any]

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Unclipped(str):
    """Text that a table prints whole, though the line then wraps."""


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=_jsonable))


def print_table(rows: Sequence[Row], *, if_empty: str, clip_last: bool = False) -> None:
    """One line a row, so that ids can be copied and lines searched. Empty columns are left out."""
    if not rows:
        say(if_empty)
        return
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    lines = [[name.upper() for name in names], *([cell(row[n]) for n in names] for row in rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    room = max(_width() - sum(widths), 20)
    are_whole = [False, *(isinstance(row[names[-1]], Unclipped) for row in rows)]
    for (*cells, last), is_whole in zip(lines, are_whole, strict=True):
        if clip_last and not is_whole and len(last) > room:
            last = last[: room - 3] + "..."
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(cells, widths, strict=True)
        )
        print("".join(padded) + last)


def print_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value is not None:
            print(f"{name:{width}}{cell(value)}")


def print_note(heading: str, detail: str, hint: str | None = None) -> None:
    """The hint is not wrapped, since it may be a statement to paste."""
    print(printable(heading))
    print(_wrapped(printable(detail)))
    if hint:
        print(f"  Try: {printable(hint)}")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            shown = value.astimezone() if 1 < value.year < 9999 else value
            return shown.isoformat(" ", "seconds")
        case timedelta():
            return span(value)
        case dict() | list():
            return printable(compact(value))
    return printable(str(value))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def span(duration: timedelta) -> str:
    """Its two largest units, as in 1h30m."""
    seconds = max(duration.total_seconds(), 0)
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{round(seconds, 1):g}s"
    parts: list[tuple[int, str]] = []
    for unit, size in _SECONDS_IN.items():
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append((int(count), unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def status_word(status: str) -> str:
    return "PARKED" if status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED" else status


def error_line(error: Any) -> str:
    if isinstance(error, dict) and "message" in error:
        return f"{error.get('name')}: {error['message']}"
    return compact(error)


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text,
        _width(),
        initial_indent="  ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width() -> int:
    return shutil.get_terminal_size().columns


def _jsonable(value: datetime | timedelta) -> str | float:
    return value.isoformat() if isinstance(value, datetime) else value.total_seconds()
