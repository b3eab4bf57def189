"""Values as people read them."""

from collections.abc import Callable
from datetime import datetime, timedelta

from dbos_pg.core.default_queue import shown_name
from dbos_pg.ui.store import NEVER

STATUSES = {
    "ENQUEUED": "enqueued",
    "DELAYED": "delayed",
    "PENDING": "pending",
    "SUCCESS": "success",
    "ERROR": "error",
    "CANCELLED": "cancelled",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "parked",
}
_UNITS = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "min"), (1, 1, "s"))


def status(stored: str | None) -> str:
    return STATUSES.get(stored or "", "unknown")


def queue(stored: str | None) -> str:
    return shown_name(stored or "")


def duration(length: timedelta | None) -> str:
    if length is None:
        return ""
    seconds = max(length.total_seconds(), 0)
    for least, size, unit in _UNITS:
        if seconds >= least:
            amount = seconds / size
            return f"{round(amount, 1):g} {unit}" if amount < 10 else f"{amount:,.0f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def instant(time: datetime) -> str:
    return "never" if time == NEVER else f"{time:%Y-%m-%d %H:%M:%S} UTC"


def machine_time(time: datetime) -> str:
    """For the script, which puts it in the browser's zone."""
    return "" if time == NEVER else time.isoformat(timespec="milliseconds")


def relative(time: datetime, now: datetime) -> str:
    if time == NEVER:
        return "never"
    if abs(now - time) < timedelta(seconds=1):
        return "just now"
    return f"{duration(now - time)} ago" if time < now else f"in {duration(time - now)}"


def number(amount: float) -> str:
    return f"{amount:,.0f}"


FILTERS: dict[str, Callable[..., str]] = {
    "status": status,
    "queue": queue,
    "duration": duration,
    "instant": instant,
    "machine_time": machine_time,
    "relative": relative,
    "number": number,
}
