"""Durations and times as people type them, on the command line and in the dashboard."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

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


def has_ambiguous_unit(text: str) -> bool:
    """True of an M that could be minutes or months."""
    return _CAPITAL_M.search(text) is not None


def read_time(text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """A duration means that long ago. A time with no offset is in `zone`, or else local.

    Raises ValueError, with a message for whoever typed it.
    """
    words = text.strip().lower()
    try:
        if words == "now":
            return now.astimezone(zone)
        if (moment := _day_and_clock(" ".join(words.split()), now, zone)) is not None:
            return moment.astimezone(zone)
        # A bare number could as well be a year or a Unix time.
        ago = read_duration(words.removesuffix("ago")) if re.search("[a-z]", words) else None
        if ago is not None:
            return (now.astimezone(UTC) - ago).astimezone(zone)
        padded = re.sub(r"(?<=[ t])(?=\d:)", "0", words)
        moment = datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", padded.upper()))
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC).astimezone(zone)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time, such as '2h ago', 'yesterday 9:00' or '2026-01-31 09:00'"
        ) from None


def read_duration(text: str) -> timedelta | None:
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


def _day_and_clock(words: str, now: datetime, local: tzinfo | None) -> datetime | None:
    """The likes of 'yesterday 9:00', '9pm' and 'last friday at noon UTC'."""
    zone = UTC if words.endswith(" utc") else local
    for pattern in _DAY_AND_CLOCK:
        if found := re.fullmatch(pattern, words.removesuffix(" utc")):
            parts = {"day": "today", "clock": "midnight"} | found.groupdict()
            day = _day(parts["day"], now.astimezone(zone).date())
            return datetime.combine(day, _clock(parts["clock"]), zone).astimezone(UTC)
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
