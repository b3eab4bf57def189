"""The methods that forward to the SQL functions for queues."""

from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import (
    Duration,
    require_count,
    require_known,
    require_string,
    require_text,
    to_interval,
)
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import NULL, Call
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
    strict: bool


OnConflict = Literal["if_latest_version", "always", "never"]


class Queueing(EngineAccess):
    def _register_queue(
        self,
        name: str,
        *,
        application: str | None = None,
        on_conflict: OnConflict = "always",
        **settings: Unpack[QueueSettings],
    ) -> Operation[None]:
        """Create a queue, or overwrite all its settings."""
        owner = self._application if application is None else application
        return self._forward(
            "registerQueue", registration(name, owner, None, on_conflict, settings)
        )

    def _update_queue(self, name: str, **settings: Unpack[QueueSettings]) -> Operation[None]:
        """Change the settings that are given. None removes a limit."""
        require_string(name=name)
        return self._forward("updateQueue", Call("update_queue", name=name, **_arguments(settings)))

    def _pause_queue(self, name: str) -> Operation[None]:
        """Stop a queue from starting workflows. Those that have started go on."""
        require_string(name=name)
        return self._forward("pauseQueue", Call("pause_queue", name=name))

    def _resume_queue(self, name: str) -> Operation[None]:
        """Let a paused queue start workflows again."""
        require_string(name=name)
        return self._forward("resumeQueue", Call("resume_queue", name=name))

    def _delete_queue(self, name: str, *, force: bool = False) -> Operation[None]:
        """Delete a queue. Without `force`, it must have no unfinished workflows."""
        require_string(name=name)
        return self._forward("deleteQueue", Call("delete_queue", name=name, force=bool(force)))

    register_queue, register_queue_async = twins(_register_queue)
    update_queue, update_queue_async = twins(_update_queue)
    pause_queue, pause_queue_async = twins(_pause_queue)
    resume_queue, resume_queue_async = twins(_resume_queue)
    delete_queue, delete_queue_async = twins(_delete_queue)


def registration(
    name: str,
    application: str | None,
    version: str | None,
    on_conflict: OnConflict,
    settings: QueueSettings,
    declared: bool | None = None,
) -> Call:
    require_string(name=name, on_conflict=on_conflict)
    require_text(application=application)
    return Call(
        "register_queue",
        name=name,
        application=application,
        version=version,
        on_conflict=on_conflict,
        declared=declared,
        **{"strict": False, **_arguments(settings)},
    )


def _arguments(settings: QueueSettings) -> dict[str, Any]:
    require_known(settings, QueueSettings)
    arguments: dict[str, Any] = {}
    value: Any
    for name, value in settings.items():
        if name == "strict":
            if not isinstance(value, bool):
                raise InvalidArgument(f"strict must be True or False, not {value!r}")
            arguments[name] = value
        elif value is None:
            arguments[name] = NULL
        elif name == "polling_interval":
            arguments[name] = to_interval(name, value)
        elif not name.endswith("rate_limit"):
            arguments[name] = require_count(name, value)
        elif isinstance(value, tuple) and len(value) == 2:
            arguments[name] = require_count(name, value[0])
            arguments[name.replace("limit", "period")] = to_interval(f"{name}'s period", value[1])
        else:
            raise InvalidArgument(f"{name} must be a RateLimit(limit, period), not {value!r}")
    return arguments
