"""`RetryAfter`: a step's own say in when it is tried again."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from dbos_pg.core.arguments import Duration, require_aware, to_ms
from dbos_pg.errors import DBOSError, InvalidArgument
from dbos_pg.payloads.envelopes import RecordedTraceback


class RetryAfter(DBOSError):
    """Raise it from an error, in a step, to set the pause before the next attempt.

    It takes a duration, a time, or the text of a Retry-After header. None is the usual pause.
    """

    def __init__(self, duration: Duration | datetime | str | None) -> None:
        self.seconds = None if duration is None else _to_seconds(duration)
        when = "" if self.seconds is None else f" in {self.seconds:g} s"
        super().__init__(f"the step asked to be tried again{when}")


def underlying(error: Exception) -> Exception:
    """The error to record. Not `__context__`, which may be what the workflow was handling."""
    cause = error.__cause__ if isinstance(error, RetryAfter) else None
    if isinstance(cause, Exception) and not isinstance(cause, RecordedTraceback):
        return cause
    return error


def _to_seconds(duration: Duration | datetime | str) -> float:
    if isinstance(duration, str):
        duration = _parse_header(duration)
    if isinstance(duration, datetime):
        require_aware(RetryAfter=duration)
        duration = duration - datetime.now(UTC)
    # A time that has just passed is no mistake.
    return min(max(to_ms("RetryAfter", duration), 0), 2**62) / 1000


def _parse_header(text: str) -> float | datetime:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError, OverflowError):
        instant = parsedate_to_datetime(text)
        return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    raise InvalidArgument(f"RetryAfter takes text that is seconds or an HTTP date, not {text!r}")
