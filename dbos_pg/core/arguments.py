"""Checks on what could not reach SQL at all. SQL refuses everything else."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from dbos_pg.errors import InvalidArgument

Duration: TypeAlias = float | timedelta


def to_ms(argument: str, duration: Duration) -> int:
    """Round away from zero, so that a tiny duration keeps its sign."""
    if isinstance(duration, timedelta):
        microseconds = duration // timedelta(microseconds=1)
    elif isinstance(duration, bool) or not isinstance(duration, int | float):
        raise InvalidArgument(f"{argument} must be seconds or a timedelta, not {duration!r}")
    elif isinstance(duration, float) and not math.isfinite(duration * 1e6):
        raise InvalidArgument(f"{argument} must be finite, not {duration!r}")
    else:
        microseconds = round(duration * 1_000_000)
    milliseconds = -(-abs(microseconds) // 1000)
    return milliseconds if microseconds >= 0 else -milliseconds


def to_seconds(argument: str, duration: Duration) -> float:
    """For durations that Python itself times."""
    milliseconds = to_ms(argument, duration)
    if milliseconds < 0:
        raise InvalidArgument(f"{argument} must not be negative")
    return min(milliseconds, 2**62) / 1000


def to_interval(argument: str, duration: Duration | None) -> str | None:
    return None if duration is None else f"{to_ms(argument, duration)} milliseconds"


def require_count(argument: str, value: int, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value < 2**31:
        raise InvalidArgument(
            f"{argument} must be a whole number from {minimum} to 2147483647, not {value!r}"
        )
    return value


def require_text(**arguments: object) -> None:
    """Each must be None, or a string that Postgres can store."""
    for argument, value in arguments.items():
        if value is None:
            continue
        if not isinstance(value, str):
            raise InvalidArgument(f"{argument} must be a string, not {type(value).__name__}")
        if "\0" in value or (not value.isascii() and storable(value) != value):
            raise InvalidArgument(f"{argument} must not contain NUL or a lone surrogate")


def require_string(**arguments: object) -> None:
    """Like `require_text`, but None will not do."""
    for argument, value in arguments.items():
        if value is None:
            raise InvalidArgument(f"{argument} must be a string, not None")
    require_text(**arguments)


def to_strings(argument: str, values: Iterable[str]) -> list[str]:
    """A lone string is one value, not its letters."""
    if not isinstance(values, Iterable):
        raise InvalidArgument(f"{argument} must be a list of strings, not {values!r}")
    strings = [values] if isinstance(values, str) else list(values)
    for value in strings:
        require_string(**{f"each of {argument}": value})
    return strings


def require_known(options: Mapping[str, object], kind: type) -> None:
    """`kind` is the TypedDict that lists the options."""
    if unknown := options.keys() - kind.__annotations__:
        known = ", ".join(kind.__annotations__)
        raise InvalidArgument(f"there is no option {min(unknown)}; there are {known}")


def require_aware(**arguments: datetime | None) -> None:
    for argument, value in arguments.items():
        if value is not None and (not isinstance(value, datetime) or value.utcoffset() is None):
            raise InvalidArgument(f"{argument} must be a datetime with a time zone, not {value!r}")


def storable(text: str) -> str:
    """Escape what Postgres cannot store, in text that only people read."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def plain_object(argument: str, value: Mapping[str, Any] | None) -> Any:
    """A copy of a value that must be plain JSON which jsonb can hold."""
    if value is None:
        return None
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{argument} must be plain JSON: {error}") from None
    require_text(**{argument: text.replace("\\\\", "").replace("\\u0000", "\0")})
    return json.loads(text)
