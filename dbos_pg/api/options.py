"""The options of a start, and the request that SQL gets for them."""

import enum
from collections.abc import Mapping
from typing import Any, Literal, TypedDict
from uuid import UUID

from dbos_pg.core.arguments import (
    Duration,
    plain_object,
    require_known,
    require_string,
    require_text,
    to_ms,
)
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument


class Inherit(enum.Enum):
    INHERIT = enum.auto()


INHERIT = Inherit.INHERIT


class StartOptions(TypedDict, total=False):
    workflow_id: str | None
    timeout: Duration | Inherit | None
    attributes: Mapping[str, Any] | None
    queue: str | None
    priority: int | None
    delay: Duration | None
    partition_key: str | None
    deduplication_id: str | None
    duplication_policy: Literal["reject", "return_existing"]
    connection: Any
    tenant: str | int | UUID | None


def to_request(options: StartOptions, **names: str | None) -> Item:
    require_known(options, StartOptions)
    texts = {
        **names,
        "workflow_id": options.get("workflow_id"),
        "queue_name": options.get("queue"),
        "partition_key": options.get("partition_key"),
        "deduplication_id": options.get("deduplication_id"),
        "duplication_policy": options.get("duplication_policy"),
    }
    require_text(**texts)
    request: Item = {key: value for key, value in texts.items() if value is not None}

    if (priority := options.get("priority")) is not None:
        if isinstance(priority, bool) or not isinstance(priority, int):
            raise InvalidArgument(f"priority must be a whole number, not {priority!r}")
        request["priority"] = priority
    if (tenant := options.get("tenant")) is not None:
        if isinstance(tenant, bool) or not isinstance(tenant, str | int | UUID):
            raise InvalidArgument(f"tenant must be a string, an integer or a UUID, not {tenant!r}")
        require_text(tenant=str(tenant))
        request["tenant"] = str(tenant)
    timeout = options.get("timeout", INHERIT)
    if isinstance(timeout, Inherit):
        request["inherits_deadline"] = True
    elif timeout is not None:
        request["timeout_ms"] = to_ms("timeout", timeout)
    if (delay := options.get("delay")) is not None:
        request["delay_ms"] = to_ms("delay", delay)
    if (attributes := options.get("attributes")) is not None:
        request["attributes"] = plain_object("attributes", attributes)
    return request


def debounce_keys(key: str, period: Duration, max_wait: Duration | None) -> Item:
    require_string(key=key)
    return {
        "debounce_key": key,
        "period_ms": to_ms("period", period),
        "max_wait_ms": None if max_wait is None else to_ms("max_wait", max_wait),
        # The run carries later callers' inputs too, so the first caller's deadline is not its own.
        "inherits_deadline": False,
    }
