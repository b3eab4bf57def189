"""Durations, times, limits and JSON, as people type them."""

import json
import re
import sys
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from typer import BadParameter

from dbos_pg.cli.output import say
from dbos_pg.db.calls import NULL

_UNITS = {
    spelling: seconds
    for spellings, seconds in {
        "ms msec millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w wk week weeks": 604800,
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TERM = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY = r"(?P<day>(?:last )?[a-z]+|\d{4}-\d\d-\d\d)"
_CLOCK = r"(?P<clock>noon|midnight|\d\d?(?::\d\d){0,2} ?[ap]m|\d\d?(?::\d\d){1,2})"
_DAY_AND_CLOCK = (_CLOCK, _DAY, f"{_DAY},? (?:at )?{_CLOCK}", f"{_CLOCK},? (?:on )?{_DAY}")
# Elsewhere it means months, unless it follows hours.
_CAPITAL_M = re.compile(r"^[^hH]*(?<![A-Za-z])M(?![A-Za-z])")
_NO_LIMIT = ("none", "off", "unlimited")


def parse_duration(text: str) -> timedelta:
    _warn_of_capital_m(text)
    if (duration := _duration(text)) is None:
        raise BadParameter(f"{text!r} is not a duration, such as 90s, 1h30m or '2 days'")
    return duration


def parse_time(text: str) -> datetime:
    """A duration means that long ago, and a time with no offset is local."""
    _warn_of_capital_m(text)
    words = text.strip().lower()
    now = datetime.now().astimezone()
    try:
        if words == "now":
            return now
        if (moment := _day_and_clock(" ".join(words.split()))) is not None:
            return moment
        # A bare number could as well be a year or a Unix time.
        if re.search("[a-z]", words) and (ago := _duration(words.removesuffix("ago"))) is not None:
            return now - ago
        padded = re.sub(r"(?<=[ t])(?=\d:)", "0", words)
        return datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", padded.upper())).astimezone()
    except (ValueError, OverflowError):
        raise BadParameter(
            f"{text!r} is not a time, such as '2h ago', 'yesterday 9:00' or '2026-01-31 09:00'"
        ) from None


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
    period = found and _duration(f"1{found[2]}" if found[2].isalpha() else found[2])
    if found is None or period is None:
        raise BadParameter(f"{text!r} is not a rate, such as 100/min or 5/30s", param_hint=option)
    return int(found[1]), period


def parse_unambiguous_time(text: str) -> datetime:
    """For a command that would have done its harm before a warning was read."""
    if _CAPITAL_M.search(text):
        raise BadParameter(f"M in {text!r} could be minutes or months. Write min, or days as 30d")
    return parse_time(text)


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


def _duration(text: str) -> timedelta | None:
    words = text.strip().lower()
    if re.fullmatch(_NUMBER, words):
        words += "s"
    elif clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", words):
        words = "{}h{}m{}s".format(*clock.groups())
    if not re.fullmatch(f"(?:{_TERM})+", words):
        return None
    try:
        terms = re.findall(_TERM, words)
        return timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in terms))
    except (KeyError, OverflowError):
        return None


def _day_and_clock(words: str) -> datetime | None:
    """The likes of 'yesterday 9:00', '9pm' and 'last friday at noon UTC'."""
    zone = UTC if words.endswith(" utc") else None
    for pattern in _DAY_AND_CLOCK:
        if found := re.fullmatch(pattern, words.removesuffix(" utc")):
            parts = {"day": "today", "clock": "midnight"} | found.groupdict()
            day = _day(parts["day"], datetime.now(zone).date())
            return datetime.combine(day, _clock(parts["clock"]), zone).astimezone()
    return None


def _day(word: str, today: date) -> date:
    """A weekday is the latest one up to today or, with 'last', before it."""
    if word in _DAYS_AHEAD:
        return today + timedelta(days=_DAYS_AHEAD[word])
    for number, weekday in enumerate(_WEEKDAYS):
        if word.removeprefix("last ") in (weekday, weekday[:3]):
            days = (today.weekday() - number) % 7
            return today - timedelta(days=days or 7 * word.startswith("last "))
    return date.fromisoformat(word)


def _clock(word: str) -> time:
    word = {"noon": "12:00", "midnight": "0:00"}.get(word, word)
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", word)), 0, 0]
    if word.endswith("m"):
        if not 1 <= hour <= 12:
            raise ValueError(word)
        hour = hour % 12 + 12 * word.endswith("pm")
    return time(hour, minute, second)


def _warn_of_capital_m(text: str) -> None:
    if _CAPITAL_M.search(text):
        say(f"warning: M in {text!r} is read as minutes, not months. Write min, or days as in 30d.")


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"it has no {name}")
