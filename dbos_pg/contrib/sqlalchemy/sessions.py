"""A session whose transaction is a step's."""

import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import psycopg
from psycopg.pq import TransactionStatus
from pydantic import BaseModel
from sqlalchemy import Connection, Engine, Row
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import InstanceState, Session

import dbos_pg as dbos

# As many as `Session.commit` allows to listeners that add objects during a flush.
_MOST_FLUSHES = 100
# Stands for the nested step that the running task is in.
_nested: ContextVar[object] = ContextVar("dbos_pg nested step", default=None)


class StepSession:
    """Its methods are sync, and an async step calls them through `run_sync`."""

    def __init__(self, given: Any, connection: Connection, home: Engine | None) -> None:
        self.given = given
        self._session: Session = given.sync_session if isinstance(given, AsyncSession) else given
        self._connection, self._home = connection, home
        self._running: list[object] = []

    @contextmanager
    def guarded(self, opened: dbos.OpenTransaction) -> Iterator[None]:
        """Around the body, which must not end the transaction or leave it."""
        session = self._session
        self._root, self._transaction = self._connection.begin(), session.begin()
        self._is_outermost = opened.depth == 0
        guards = {
            "begin": partial(_only_nested, session.begin),
            "get_bind": partial(self._get_bind, session.get_bind),
            "connection": partial(self._connection_for, session.connection),
            **{
                name: partial(_refuse, name)
                for name in ("commit", "rollback", "close", "reset", "invalidate")
            },
        }
        vars(session).update(guards)
        savepoint = opened.savepoint
        opened.savepoint = self._savepoint if session is self.given else self._savepoint_async
        try:
            yield
        finally:
            opened.savepoint = savepoint
            for name in guards:
                delattr(session, name)
            # It sends nothing, and a session that is kept cannot reach a later step's transaction.
            self._connection.close()

    def begin(self) -> None:
        self._session.connection(bind_arguments={"bind": self._connection})

    def prepare(self, result: object) -> None:
        """What `Session.commit` does before it commits."""
        session = self._session
        self._require_open()
        while (nested := session.get_nested_transaction()) is not None:
            nested.commit()
        session.dispatch.before_commit(session)
        for _ in range(_MOST_FLUSHES):
            session.flush()
            if not (session.new or session.deleted or session.dirty):
                break
        else:
            raise dbos.InvalidArgument("the session's listeners add to it at every flush")
        self._require_open()
        # One that is a dataclass could be recorded, and would come back as a row yet to be added.
        for state in _mapped_in(result, set()):
            raise dbos.SerializationError(
                f"a transaction step cannot return the mapped object {state.class_.__name__}, "
                "which belongs to its session: flush, and return its key or its values"
            )

    def roll_back(self) -> None:
        # The step's own rollback follows, and the body's error says more than this one.
        with suppress(SQLAlchemyError):
            if self._root.is_active or not self._session.is_active:
                self._transaction.rollback()

    def end(self, error: Exception | None) -> None:
        """After a body that returned, when the step has committed or failed."""
        session = self._session
        try:
            if error is None:
                session.dispatch.after_commit(session)
            else:
                # Its connection is closed. This makes the objects it added new again for a retry.
                self._transaction._connections.clear()
                self._transaction.rollback()
        finally:
            session.close()
        if self._is_outermost and isinstance(error, psycopg.Error):
            # A deferred constraint, which a workflow catches as it would any other.
            raise DBAPIError.instance(None, None, error, psycopg.Error)

    def _require_open(self) -> None:
        connection = self._connection
        if connection.closed or connection.invalidated or not self._session.is_active:
            has_failed = True
        else:
            driver: Any = connection.connection.driver_connection
            has_failed = driver.info.transaction_status == TransactionStatus.INERROR
        if has_failed:
            raise dbos.InvalidArgument(
                "the transaction step caught an error that had aborted its transaction. "
                "To carry on after one, wrap the work in `session.begin_nested()`."
            )
        if not self._root.is_active or self._session.get_transaction() is not self._transaction:
            raise dbos.InvalidArgument("the transaction step ended its own transaction")

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        with self._session.begin_nested():
            # The savepoint is made at the first use, and a psycopg step makes none.
            self._session.connection(bind_arguments={"bind": self._connection})
            yield
            # After a failed flush, SQLAlchemy would roll back to the savepoint and say nothing.
            self._require_open()

    @asynccontextmanager
    async def _savepoint_async(self) -> AsyncIterator[None]:
        if self._running and self._running[-1] is not _nested.get():
            # The failure of one would undo the other.
            raise dbos.InvalidArgument("steps that share a session must be awaited one at a time")
        self._running.append(this := object())
        token = _nested.set(this)
        try:
            async with self.given.begin_nested():
                await self.given.connection(bind_arguments={"bind": self._connection})
                yield
                self._require_open()
        finally:
            self._running.remove(this)
            _nested.reset(token)

    def _get_bind(self, get_bind: Callable[..., Any], *args: Any, **kwargs: Any) -> Connection:
        return self._own(get_bind(*args, **kwargs))

    def _connection_for(
        self,
        connection: Callable[..., Any],
        bind_arguments: Any = None,
        execution_options: Any = None,
    ) -> Any:
        if bind_arguments and bind_arguments.get("bind") is not None:
            bind_arguments = {"bind": self._own(bind_arguments["bind"])}
        # The session would ignore them, since it had its connection before the body began.
        if execution_options:
            self._connection.execution_options(**execution_options)
        return connection(bind_arguments)

    def _own(self, bind: object) -> Connection:
        if bind is not self._connection and bind is not self._home:
            raise dbos.InvalidArgument(
                f"a transaction step cannot use {bind}, which would not commit with its "
                "checkpoint: use that engine in another step"
            )
        return self._connection


def _refuse(method: str) -> NoReturn:
    raise dbos.InvalidArgument(
        f"a transaction step cannot call session.{method}(): it commits with its checkpoint when "
        "the body returns, and rolls back if the body raises. Use flush() or begin_nested()."
    )


def _only_nested(begin: Callable[..., Any], nested: bool = False) -> Any:
    savepoint = begin(nested=True) if nested else _refuse("begin")
    savepoint.commit = partial(_release, savepoint.session.dispatch, savepoint.commit)
    return savepoint


def _release(dispatch: Any, commit: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """SQLAlchemy would tell `after_commit` listeners, though the step may yet fail or run again."""
    listeners, dispatch.after_commit = dispatch.after_commit, lambda _: None
    try:
        commit(*args, **kwargs)
    finally:
        dispatch.after_commit = listeners


def refuse_stored(name: str, arguments: object) -> None:
    for state in _mapped_in(arguments, set()):
        if state.has_identity:
            raise dbos.InvalidArgument(
                f"{name} cannot take the stored object {state.class_.__name__}, whose changes a "
                "retry would lose: pass its key or its values"
            )


def _mapped_in(value: object, seen: set[int]) -> Iterator[InstanceState[Any]]:
    if isinstance(value, str | int | float | None) or id(value) in seen:
        return
    if isinstance(state := getattr(value, "_sa_instance_state", None), InstanceState):
        yield state
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list | tuple | set | frozenset | Row):
        parts = value
    elif isinstance(value, BaseModel):
        parts = vars(value).values()
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    seen.add(id(value))
    for part in parts:
        yield from _mapped_in(part, seen)
