"""The query parameters that select workflows, for every page that lists or changes them."""

import json
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from dbos_pg.core.attribute_parsing import is_pairs, read_pairs
from dbos_pg.core.default_queue import stored_name
from dbos_pg.core.time_parsing import has_ambiguous_unit, read_time
from dbos_pg.db.calls import to_json
from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

PERIODS = {
    "15m": timedelta(minutes=15),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "24h": timedelta(hours=24),
    "7d": timedelta(days=7),
}
FORKED = {"not yet": False, "yes": True}
TIMES = {
    "created_after": "Created from",
    "created_before": "Created before",
    "ended_after": "Ended from",
    "ended_before": "Ended before",
}
# Query parameters, and what dbos.list_workflows calls them.
_TYPED = {
    "q": "id_prefix",
    "status": "status",
    "state": "state",
    "name": "name",
    "partition": "partition_key",
    "error": "error",
    "failed_step": "failed_step",
    "version": "version",
    "application": "application",
    "cause": "cause",
}
# These come from links, so space around them is part of them.
_EXACT = {"parent": "parent_id", "schedule": "schedule_name", "forked_from": "forked_from"}
PARAMETERS = (*_TYPED, *_EXACT, "queue", "attributes", "forked", "period", *TIMES)


def workflow_filter(visit: Visit, store: Store) -> dict[str, object]:
    """The named arguments of dbos.list_workflows and dbos.count_workflows. Empty for no filter.

    Times are datetimes, and `attributes` and `any_of` are JSON text. Raises InvalidArgument.
    """
    queue = visit.typed("queue")
    arguments = {
        **{argument: visit.typed(name) for name, argument in _TYPED.items()},
        **{argument: visit.text(name) for name, argument in _EXACT.items()},
        "queue_name": queue and stored_name(queue),
        "forked": FORKED.get(visit.choice("forked", FORKED) or ""),
        **_attributes(visit),
        **time_range(visit, store.now()),
    }
    return {name: value for name, value in arguments.items() if value is not None}


def pinned_query(visit: Visit, now: datetime) -> dict[str, str]:
    """The filter's query parameters, with times that mean the same later and in any zone."""
    given = {
        name: visit.text(name) if name in _EXACT else visit.typed(name)
        for name in PARAMETERS
        if name not in ("period", *TIMES)
    }
    pinned = given | {name: written(time) for name, time in pinned_times(visit, now).items()}
    return {name: value for name, value in pinned.items() if value}


def pinned_times(visit: Visit, now: datetime, period_of: str = "created") -> dict[str, datetime]:
    """As `time_range`, but a period also has an end."""
    times = time_range(visit, now, period_of)
    if visit.typed("period"):
        # Ends are exclusive, and stored times are whole milliseconds.
        end = now + timedelta(milliseconds=1)
        times.setdefault(f"{period_of}_before", end.astimezone(_zone(visit)))
    return times


def time_range(visit: Visit, now: datetime, period_of: str = "created") -> dict[str, datetime]:
    times = {name: _time(visit, name, now) for name in TIMES if visit.typed(name)}
    if period := visit.choice("period", PERIODS):
        start = f"{period_of}_after"
        if visit.text("pin"):
            # In a form, it replaces the times that an earlier choice was pinned to.
            times.pop(f"{period_of}_before", None)
        elif start in times:
            raise InvalidArgument(f'give either "{TIMES[start]}" or "in the last", not both')
        times[start] = (now - PERIODS[period]).astimezone(_zone(visit))
    for first, last in (("created_after", "created_before"), ("ended_after", "ended_before")):
        if first in times and last in times and times[first].timestamp() >= times[last].timestamp():
            raise InvalidArgument(
                f'"{TIMES[first]}" is {written(times[first])}, which is not earlier than '
                f'"{TIMES[last]}", {written(times[last])}'
            )
    return times


def written(time: datetime) -> str:
    text = time.isoformat(" ", "milliseconds" if time.microsecond else "seconds")
    return text.replace("+00:00", " UTC")


def _time(visit: Visit, name: str, now: datetime) -> datetime:
    text = visit.typed(name) or ""
    try:
        if has_ambiguous_unit(text):
            raise ValueError(f"M in {text!r} could be minutes or months. Write min, or days as 30d")
        return read_time(text, now, _zone(visit))
    except ValueError as error:
        raise InvalidArgument(f"{TIMES[name]}: {error}") from None


def _zone(visit: Visit) -> tzinfo:
    """The browser's, which the page's script sends. Without it, pages show UTC."""
    if (name := visit.typed("tz")) is None:
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidArgument(f"the time zone {name!r} is not known here") from None


def _attributes(visit: Visit) -> dict[str, str]:
    if (text := visit.typed("attributes")) is None:
        return {}
    try:
        if is_pairs(text):
            return {"any_of": to_json({"attributes": read_pairs(text)})}
        json.loads(text, parse_int=str)
    except (json.JSONDecodeError, RecursionError):
        raise InvalidArgument(
            'Attributes: write customer=c42, or a JSON object such as {"customer": "c42"}'
        ) from None
    except ValueError as error:
        raise InvalidArgument(f"Attributes: {error}") from None
    return {"attributes": text}
