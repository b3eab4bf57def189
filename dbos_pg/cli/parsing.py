"""Durations, times, limits and JSON, as people type them."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

from typer import BadParameter

from dbos_pg.cli.output import say
from dbos_pg.core.attribute_parsing import is_pairs, read_pairs
from dbos_pg.core.time_parsing import has_ambiguous_unit, read_duration, read_time
from dbos_pg.db.calls import NULL

_NO_LIMIT = ("none", "off", "unlimited")


def parse_duration(text: str) -> timedelta:
    _warn_of_capital_m(text)
    if (duration := read_duration(text)) is None:
        raise BadParameter(f"{text!r} is not a duration, such as 90s, 1h30m or '2 days'")
    return duration


def parse_time(text: str) -> datetime:
    """A duration means that long ago, and a time with no offset is local."""
    _warn_of_capital_m(text)
    try:
        return read_time(text, datetime.now(UTC))
    except ValueError as error:
        raise BadParameter(str(error)) from None


def parse_limit(option: str, text: str | None) -> object:
    if text is None:
        return None
    if text.strip().lower() in _NO_LIMIT:
        return NULL
    if not re.fullmatch(r"\s*\d[\d_]{0,8}\s*", text):
        raise BadParameter(f"{text!r} is neither a count nor 'none'", param_hint=option)
    return int(text.strip().replace("_", ""))


def parse_rate(option: str, text: str | None) -> tuple[object, object]:
    """The limit and its period, from the likes of 100/min and '5 per 30s'."""
    if text is None:
        return None, None
    if text.strip().lower() in _NO_LIMIT:
        return NULL, NULL
    _warn_of_capital_m(text)
    found = re.fullmatch(r"(\d{1,9})\s*(?:/|per)\s*(.+)", text.strip().lower())
    period = found and read_duration(f"1{found[2]}" if found[2].isalpha() else found[2])
    if found is None or period is None:
        raise BadParameter(f"{text!r} is not a rate, such as 100/min or 5/30s", param_hint=option)
    return int(found[1]), period


def parse_unambiguous_time(text: str) -> datetime:
    """For a command that would have done its harm before a warning was read."""
    if has_ambiguous_unit(text):
        raise BadParameter(f"M in {text!r} could be minutes or months. Write min, or days as 30d")
    return parse_time(text)


def parse_attributes(text: str) -> str:
    """JSON, or the likes of customer=c42. Gives the text as it was typed."""
    if not is_pairs(text):
        return parse_json(text)
    try:
        text.encode()
        read_pairs(text)
    except ValueError as error:
        raise BadParameter(str(error)) from None
    return text


def parse_json(text: str) -> str:
    """Gives the text as it was typed, so that no number is rounded. `-` reads standard input."""
    try:
        if text == "-":
            text = sys.stdin.read()
        # Bytes that are not UTF-8 arrive as lone surrogates.
        text.encode()
        json.loads(text, parse_constant=_refuse_constant, parse_int=str)
    except UnicodeError:
        raise BadParameter("not JSON: it is not valid UTF-8") from None
    except RecursionError:
        raise BadParameter("the JSON is nested too deeply; the limit is 128 levels") from None
    except ValueError as error:
        raise BadParameter(
            f"not JSON ({error}). Text needs double quotes that the shell keeps: '\"yes\"'"
        ) from None
    return text


def _warn_of_capital_m(text: str) -> None:
    if has_ambiguous_unit(text):
        say(f"warning: M in {text!r} is read as minutes, not months. Write min, or days as in 30d.")


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"it has no {name}")
