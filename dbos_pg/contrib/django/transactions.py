"""A transaction step for Django's ORM, on Django's own connection."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, ParamSpec, TypeVar, overload

import psycopg
from django.db import DEFAULT_DB_ALIAS, InternalError, connections
from django.db.transaction import atomic
from psycopg.pq import TransactionStatus

import dbos_pg as dbos
from dbos_pg.contrib.django.step_connections import turn

P = ParamSpec("P")
R = TypeVar("R")

# Where the server cannot be asked. Leading comments are skipped, since tracing libraries add them.
_WRITE = re.compile(
    r"(?:\s|/\*.*?\*/|--[^\n]*)*+(?:with\b.*?\)\s*)?"
    r"(?:insert|update|delete|merge|replace|truncate|create|alter|drop|call)\b",
    re.I | re.S,
)


@overload
def transaction(function: Callable[P, R], /) -> dbos.StepFunction[P, R]: ...
@overload
def transaction(
    *,
    using: str | None = None,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
) -> Callable[[Callable[P, R]], dbos.StepFunction[P, R]]: ...
def transaction(
    function: Callable[..., Any] | None = None,
    /,
    *,
    using: str | None = None,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
) -> Any:
    """Make a function a step that runs in `atomic(using)`, and commits with its checkpoint.

    The isolation level is by default the alias's own. The rest is as for `dbos_pg.transaction`.
    """
    alias = using or DEFAULT_DB_ALIAS
    as_step = dbos.transaction(
        name=name,
        isolation_level=isolation_level,
        former_names=former_names,
        connect=functools.partial(_atomic_in_turn, alias),
    )

    def decorate(function: Callable[..., Any]) -> Any:
        if not callable(function):
            raise dbos.InvalidArgument(f"give the alias by name, as in using={function!r}")
        # The wrapper would hide what no step can be, such as a generator.
        if inspect.iscoroutinefunction(dbos.step(name=name)(function)):
            raise dbos.InvalidArgument(
                f"{function.__name__} must be a plain def, since Django has no async transactions. "
                f"In an async workflow, await {function.__name__}.start(...).result_async()."
            )

        @functools.wraps(function)
        def body(_connection: object, /, *args: Any, **kwargs: Any) -> Any:
            return _run(alias, functools.partial(function, *args, **kwargs))

        vars(body)["__signature__"] = inspect.signature(body, follow_wrapped=False)
        step = as_step(body)
        vars(step)["__signature__"] = inspect.signature(function)
        return step

    return decorate if function is None else decorate(function)


@contextmanager
def _atomic_in_turn(alias: str) -> Iterator[psycopg.Connection[Any]]:
    with turn(), _atomic(alias) as connection:
        yield connection


@contextmanager
def _atomic(alias: str) -> Iterator[psycopg.Connection[Any]]:
    database = connections[alias]
    # A request or a plain step that has a connection open may still need its session.
    is_recorded = dbos.workflow_id() is not None and dbos.step_id() is None
    may_close = database.connection is None or (is_recorded and database.autocommit)
    if not database.settings_dict["AUTOCOMMIT"]:
        raise dbos.InvalidArgument(f"a transaction step needs AUTOCOMMIT on for {alias!r}")
    if database.in_atomic_block:
        may_close = False
        database.validate_no_broken_transaction()
    else:
        # Django names this as the cause of later errors, and an old conflict would be retried.
        database.rollback_exc = None
    if may_close:
        database.close_if_unusable_or_obsolete()
    try:
        # Deferred constraints, such as Django's foreign keys, fail outside its cursors.
        with atomic(alias), database.wrap_database_errors:
            yield database.connection
    finally:
        if may_close:
            database.close_if_unusable_or_obsolete()


def _run(alias: str, function: Callable[[], R]) -> R:
    database = connections[alias]
    with ExitStack() as guards:
        for other in connections.all():
            if other.alias != alias:
                if other.in_atomic_block and _can_be_read_only(other):
                    # The caller's transaction can write again once this savepoint is gone.
                    guards.enter_context(atomic(other.alias))
                guards.enter_context(other.execute_wrapper(_refuse_writes))
        result = function()
    if (
        database.needs_rollback
        or database.connection.info.transaction_status == TransactionStatus.INERROR
    ):
        raise dbos.InvalidArgument(
            "the transaction step caught a database error or called set_rollback(True), so it "
            "cannot commit. To undo some work and carry on, put it in `with atomic():`."
        )
    if not database.savepoint_ids and database.run_on_commit:
        _take_over_hooks(database)
    return result


def _take_over_hooks(database: Any) -> None:
    """Django would drop them if the reply to the commit were lost, though the step succeeds."""
    hooks, database.run_on_commit = database.run_on_commit, []
    opened = dbos.current_transaction()
    assert opened is not None
    for _, hook, _ in hooks:
        opened.on_end(functools.partial(_after_commit, hook))


def _after_commit(hook: Callable[[], object], error: Exception | None) -> None:
    if error is not None:
        return
    unopened = [each for each in connections.all() if each.connection is None]
    try:
        with turn():
            hook()
    finally:
        for each in unopened:
            each.close_if_unusable_or_obsolete()


def _refuse_writes(
    execute: Callable[..., Any], sql: object, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    other = context["connection"]
    if not _can_be_read_only(other):
        if isinstance(sql, str) and _WRITE.match(sql):
            raise _cannot_write(other.alias)
        return execute(sql, params, many, context)
    # Only the server knows what a statement does, since any may call a function.
    driver = other.connection
    try:
        with (
            other.wrap_database_errors,
            driver.transaction() if other.autocommit else nullcontext(),
        ):
            if driver.info.transaction_status != TransactionStatus.INERROR:
                driver.execute("set transaction read only", prepare=False)
            return execute(sql, params, many, context)
    except InternalError as error:
        if isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction):
            raise _cannot_write(other.alias) from error
        raise


def _can_be_read_only(database: Any) -> bool:
    """Without AUTOCOMMIT, a transaction that began in the step would stay so after it."""
    return database.vendor == "postgresql" and bool(database.settings_dict["AUTOCOMMIT"])


def _cannot_write(alias: str) -> dbos.InvalidArgument:
    return dbos.InvalidArgument(
        f"a transaction step cannot write through {alias!r}, which would not commit with its "
        "checkpoint. Give that alias as using=, or write in another step."
    )
