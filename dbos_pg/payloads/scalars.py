"""The stored spelling of numbers and times."""

import math
from datetime import UTC, datetime
from decimal import Decimal

from dbos_pg.payloads.refusal import Refusal


def require_finite(number: float | Decimal) -> None:
    if not (number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)):
        raise Refusal(f"JSON has no NaN or Infinity, and this is {number}")


def assume_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment


def timestamp(moment: datetime) -> str:
    utc = assume_utc(moment).astimezone(UTC).replace(tzinfo=None)
    return (
        utc.isoformat(timespec="microseconds" if utc.microsecond % 1000 else "milliseconds") + "Z"
    )
