"""A queue's settings, as SQL takes them."""

from typing import Any, NamedTuple, TypedDict

from dbos_pg.core.arguments import Duration, require_count, to_interval
from dbos_pg.errors import InvalidArgument


class RateLimit(NamedTuple):
    """At most `limit` workflows start in any `period`."""

    limit: int
    period: Duration


class QueueSettings(TypedDict, total=False):
    concurrency: int | None
    worker_concurrency: int | None
    rate_limit: RateLimit | None
    partition_concurrency: int | None
    partition_worker_concurrency: int | None
    partition_rate_limit: RateLimit | None
    polling_interval: Duration | None


def queue_arguments(settings: QueueSettings) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    value: Any
    for name, value in settings.items():
        if name not in QueueSettings.__annotations__:
            raise InvalidArgument(
                f"a queue has no setting {name}; it has {', '.join(QueueSettings.__annotations__)}"
            )
        if value is None:
            continue
        if name == "polling_interval":
            arguments[name] = to_interval(name, value)
        elif not name.endswith("rate_limit"):
            arguments[name] = require_count(name, value)
        elif isinstance(value, tuple) and len(value) == 2:
            arguments[name] = require_count(name, value[0])
            arguments[name.replace("limit", "period")] = to_interval(f"{name}'s period", value[1])
        else:
            raise InvalidArgument(f"{name} must be a RateLimit(limit, period), not {value!r}")
    return arguments
