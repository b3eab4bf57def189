"""From what was typed in a box to JSON text. Nothing passes through a float on its way.

Each function raises ValueError, with a message for the person who typed.
"""

import json
import math
import re
import uuid
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn

from pydantic_core import to_json as to_iso_json

from dbos_pg.core.time_parsing import has_ambiguous_unit, read_duration
from dbos_pg.db.calls import to_json

# Python reads no longer integer.
MAX_DIGITS = 4300
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)


def text(typed: str) -> str:
    # A browser sends each line break as CRLF.
    return to_json(typed.replace("\r\n", "\n"))


def integer(typed: str) -> str:
    if not re.fullmatch(r"[+-]?\d+", typed, re.ASCII):
        raise ValueError("This must be a whole number, with no separators, such as 1200.")
    if len(typed) > MAX_DIGITS:
        raise ValueError(f"A whole number may have up to {MAX_DIGITS:,} digits.")
    return str(int(typed))


def number(typed: str) -> str:
    exact = _exact(typed)
    if math.isinf(float(exact)) or (exact and not float(exact)):
        raise ValueError(f"{typed[:50]} is out of a float's range.")
    return str(exact)


def decimal(typed: str) -> str:
    return to_json(str(_exact(typed)))


def day(typed: str) -> str:
    return _iso(date.fromisoformat, typed, "a date, such as 2026-01-31")


def instant(typed: str) -> str:
    return _iso(datetime.fromisoformat, typed, "a time, such as 2026-01-31 09:00+01:00")


def time_of_day(typed: str) -> str:
    return _iso(time.fromisoformat, typed, "a time of day, such as 09:30")


def duration(typed: str) -> str:
    return to_iso_json(interval(typed)).decode()


def interval(typed: str) -> timedelta:
    """For an option of the start, which is not JSON."""
    if has_ambiguous_unit(typed):
        raise ValueError("M could be minutes or months. Write min, or days as in 30d.")
    if (length := read_duration(typed)) is None:
        raise ValueError("This must be a duration, such as 90s, 1h30m or 2 days.")
    return length


def priority(typed: str) -> int:
    if not 1 <= (value := int(integer(typed))) < 2**31:
        raise ValueError("This must be from 1 to 2147483647.")
    return value


def identifier(typed: str) -> str:
    try:
        return to_json(str(uuid.UUID(typed)))
    except ValueError:
        raise ValueError("This must be a UUID, of 32 hexadecimal digits.") from None


def any_json(typed: str) -> str:
    try:
        json.loads(
            typed,
            parse_int=integer,
            parse_float=number,
            parse_constant=_refuse_constant,
            object_pairs_hook=_refuse_repeats,
        )
    except RecursionError:
        raise ValueError("This is nested too deeply; the limit is 128 levels.") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"This is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
            f"column {error.colno}. In JSON, text needs double quotes."
        ) from None
    return typed


def _exact(typed: str) -> Decimal:
    if not _NUMBER.fullmatch(typed):
        raise ValueError("This must be a number, with a point and no separators, such as 1200.50.")
    return Decimal(typed)


def _iso(parse: Callable[[str], date | time], typed: str, wanted: str) -> str:
    padded = re.sub(r"(?:^|(?<=[ T]))(?=\d:)", "0", typed.upper())
    try:
        return to_json(parse(re.sub(r" ?UTC$", "Z", padded)).isoformat())
    except ValueError:
        raise ValueError(f"This must be {wanted}.") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}.")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"The key {to_json(key[:100])} is given twice.")
        seen.add(key)
