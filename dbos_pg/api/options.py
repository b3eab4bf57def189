"""The options of a start, and the request that SQL gets for them."""

import enum
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from dbos_pg.core.arguments import Duration, plain_object, require_text, to_ms
from dbos_pg.errors import InvalidArgument
from dbos_pg.worker.writer import Item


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


def refuse_unknown(options: StartOptions) -> None:
    if unknown := options.keys() - StartOptions.__annotations__:
        known = ", ".join(StartOptions.__annotations__)
        raise InvalidArgument(f"there is no option {min(unknown)}; there are {known}")


def to_request(options: StartOptions, **names: str | None) -> Item:
    refuse_unknown(options)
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
