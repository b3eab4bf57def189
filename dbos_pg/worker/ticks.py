"""Works out the ticks of a cron expression. SQL says which span is due, and fires them."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

MOST_TICKS = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class BadSchedule(Exception):
    """Shown on the schedule."""


def ticks_in(span: dict[str, Any]) -> tuple[list[datetime], int, int]:
    """The first ticks in (after, until], how far they reach, and the next tick after that."""
    ticks: list[datetime] = []
    for tick in _ticks_after(span["cron"], span["timezone"] or "UTC", span["after"]):
        if _to_ms(tick) > span["until"]:
            return ticks, span["until"], _to_ms(tick)
        if len(ticks) == MOST_TICKS:
            return ticks, _to_ms(ticks[-1]), _to_ms(tick)
        ticks.append(tick)
    raise BadSchedule(f"cron {span['cron']!r} has no further tick")


def _ticks_after(cron: str, timezone: str, after_ms: int) -> Iterator[datetime]:
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise BadSchedule(f"a worker does not know the timezone {timezone!r}") from None
    try:
        ticks = CronSim(cron, (_EPOCH + timedelta(milliseconds=after_ms)).astimezone(zone))
    except CronSimError as error:
        raise BadSchedule(f"cron {cron!r} is not valid: {error}") from None
    # In the hour that repeats, a fixed time of the first pass can come out as the next tick.
    return (tick for tick in ticks if _to_ms(tick) > after_ms)


def _to_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)
