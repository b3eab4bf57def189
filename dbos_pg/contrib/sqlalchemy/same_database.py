"""A step's connection stands in for a user's engine only if both would write the same rows."""

import inspect
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import pq
from sqlalchemy import Engine

import dbos_pg as dbos

# How drivers log in, keep alive and cache has no bearing on what a statement does.
_HARMLESS = (
    "application_name", "channel_binding", "client_encoding", "command_timeout", "connect_timeout",
    "context", "fallback_application_name", "gss", "keepalives", "passfile", "password", "prepare",
    "ssl", "statement_cache_size", "target_session_attrs", "tcp_", "timeout",
)  # fmt: skip
# Those that can change where a statement goes, or under which settings it runs.
_POOL_EVENTS = ("connect", "checkout")
_DIALECT_EVENTS = ("do_connect", "do_execute", "do_executemany", "do_execute_no_params")
_ENGINE_EVENTS = ("engine_connect", "begin", "before_execute", "before_cursor_execute")
# The modules of the listeners that `create_engine` itself adds.
_BUILT_IN = ("sqlalchemy.engine.create", "sqlalchemy.engine.default", "sqlalchemy.util.langhelpers")

_compared: WeakKeyDictionary[Any, set[Engine]] = WeakKeyDictionary()


def require_stand_in(name: str, home: Engine, own: Engine, driver: Any) -> None:
    """`own` is the engine that borrows `driver`."""
    difference = next(_unheard_listeners(home, own), None)
    if difference is None and home not in _compared.setdefault(driver, set()):
        difference = next(_other_parameters(home, driver), None)
    if difference is not None:
        raise dbos.InvalidArgument(
            f"{name} runs on the app's connection, which cannot stand in for the engine of its "
            f"sessionmaker: that {difference}. Give both the same URL, or use a sessionmaker with "
            "no engine and `set local` what it needs in an after_begin listener."
        )
    _compared[driver].add(home)


def _unheard_listeners(home: Engine, own: Engine) -> Iterator[str]:
    for theirs, ours, events in (
        (home.pool.dispatch, own.pool.dispatch, _POOL_EVENTS),
        (home.dialect.dispatch, own.dialect.dispatch, _DIALECT_EVENTS),
        (home.dispatch, own.dispatch, _ENGINE_EVENTS),
    ):
        for event in events:
            for listener in getattr(theirs, event):
                is_built_in = getattr(listener, "__module__", None) in _BUILT_IN
                # One on the class hears our engine too.
                if not is_built_in and listener not in getattr(ours, event):
                    yield f"has a {event} listener"


def _other_parameters(home: Engine, driver: Any) -> Iterator[str]:
    if home.dialect.name != "postgresql":
        yield f"is for {home.dialect.name}"
        return
    # Only this closure has the URL's parameters with `connect_args` over them.
    creator: Any = home.pool._creator
    if getattr(creator, "__module__", None) not in _BUILT_IN:
        yield "has a creator or a pool of its own"
        return
    given = dict(inspect.getclosurevars(creator).nonlocals["cparams"])
    if "database" in given:
        given["dbname"] = given.pop("database")
    ours, theirs = _by_keyword(driver.pgconn.info), _by_keyword(pq.Conninfo.get_defaults()) | given
    theirs["dbname"] = theirs["dbname"] or theirs["user"]
    for key in ("dbname", "host", "port", "user", "options", *given):
        if key.startswith(_HARMLESS):
            continue
        if key not in ours:
            yield f"connects with {key}"
            continue
        value = theirs[key]
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        # Of several hosts, the step's connection knows the one that answered.
        if ours[key] not in (text.split(",") if key in ("host", "port") else [text]):
            yield f"has {key} {text!r}, and the app has {ours[key]!r}"


def _by_keyword(options: list[pq.ConninfoOption]) -> dict[str, Any]:
    return {each.keyword.decode(): (each.val or b"").decode() for each in options}
