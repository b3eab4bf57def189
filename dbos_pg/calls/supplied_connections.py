"""Transaction steps on a connection that the user's `connect` supplies, such as an ORM's."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from dbos_pg.calls.nesting import OpenTransaction
from dbos_pg.calls.transaction_retries import (
    InDoubt,
    NotOurs,
    Unwritable,
    database_errors,
    require_open,
    setback_of,
)
from dbos_pg.core.operations import Operation
from dbos_pg.db import step_sessions
from dbos_pg.db.callers_transaction import Execute
from dbos_pg.db.transactions import refuse_to_end
from dbos_pg.errors import InvalidArgument

logger = logging.getLogger("dbos_pg")

Connect = Callable[[], AbstractContextManager[psycopg.Connection[Any]]]
LEVELS = ("read committed", "repeatable read", "serializable")


class Supplied:
    """Serves one call. It is sync, so its operations stay on one thread."""

    def __init__(self, name: str, connect: Connect, level: str | None) -> None:
        self._name, self._connect, self._level = name, connect, level
        self._role = "none"
        self.has_joined = False
        # psycopg sends the `begin`.
        isolation = f"set transaction isolation level {level}; " if level else ""
        self.opening = f"{isolation}set local dbos.in_step = on; show role"

    def in_transaction(
        self, begin: str, work: Callable[[Any, bool], Operation[Any]], *, may_join: bool
    ) -> Operation[Any]:
        callers_error = sys.exception()
        connection = setback = None
        has_committed = False
        try:
            with self._connect() as given:
                connection = self._checked(given)
                self.has_joined = connection.info.transaction_status != TransactionStatus.IDLE
                if self.has_joined:
                    self._require_joinable(connection, may_join)
                    # Only the caller can try its transaction again.
                    with _unendable(connection):
                        result = yield from work(connection, True)
                    require_open(connection)
                    return result
                can_write = None
                try:
                    [(self._role,), (is_read_only,)] = yield Execute(connection, begin)
                    can_write = is_read_only == "off"
                    with _unendable(connection):
                        result = yield from work(connection, can_write)
                    require_open(connection)
                    # Not left to the manager, whose errors would not say if this had happened.
                    connection.commit()
                    has_committed = True
                except Exception as error:
                    setback = setback_of(error, callers_error, connection, can_write)
                    if setback is None and isinstance(error, InDoubt | NotOurs | Unwritable):
                        setback = error
                    if can_write is False and isinstance(setback, Unwritable):
                        # A session that began while the server was read-only may stay so.
                        connection.pgconn.finish()
                    raise
        except Exception as error:
            if has_committed:
                logger.exception("the connection of %s failed after its commit", self._name)
                return result
            causes = database_errors(error, callers_error)
            if connection is None and any(isinstance(e, psycopg.OperationalError) for e in causes):
                setback = Unwritable(error)
            if setback is None and connection is not None and connection.broken:
                # The manager's own trouble may have replaced the body's error.
                setback = None if self.has_joined else InDoubt(str(error))
            if setback is None:
                raise
            raise setback from None
        if not has_committed:
            raise setback or self._swallowed()
        return result

    def before_checkpoint(self, connection: Any) -> Operation[None]:
        # Without autocommit, the statement after a body's own commit begins a new transaction.
        also = "; show dbos.in_step"
        [(is_same,)] = yield step_sessions.before_checkpoint(connection, self._role, also)
        if is_same != "on":
            raise InvalidArgument("the transaction step ended its own transaction")

    @contextmanager
    def joining(self, outer: OpenTransaction) -> Iterator[None]:
        """The savepoint for a call from another transaction's body."""
        with self._connect() as connection:
            if connection is not outer.connection:
                raise InvalidArgument(
                    f"{self._name} runs on another connection than the transaction that calls it, "
                    "and cannot join that one"
                )
            self._require_joinable(connection, True)
            with outer.savepoint():
                yield

    def _checked(self, connection: object) -> psycopg.Connection[Any]:
        if not isinstance(connection, psycopg.Connection):
            kind = f"{type(connection).__module__}.{type(connection).__name__}"
            raise InvalidArgument(f"{self._name} needs a connection of psycopg 3's, not {kind}")
        if connection.closed:
            raise psycopg.OperationalError("the connection is closed")
        if connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE:
            raise InvalidArgument(f"the connection of {self._name} must have autocommit off")
        return connection

    def _require_joinable(self, connection: psycopg.Connection[Any], may_join: bool) -> None:
        if not may_join:
            raise InvalidArgument(
                f"{self._name} cannot commit, since its connection is in a transaction already. "
                "A workflow's body must not open one around a step."
            )
        if self._level not in (None, LEVELS[0]):
            [(level,)] = Execute(connection, "show transaction_isolation").perform()
            require_level(self._name, self._level, level)

    def _swallowed(self) -> InvalidArgument:
        return InvalidArgument(f"{self._name} failed, and its `connect` swallowed the error")


@contextmanager
def _unendable(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """A body's own commit would make its writes stand with no checkpoint."""
    own = vars(connection)
    own["commit"] = partial(refuse_to_end, "commit")
    own["rollback"] = partial(refuse_to_end, "roll back")
    try:
        yield
    finally:
        del own["commit"], own["rollback"]


def require_level(name: str, level: str | None, outer: str | None) -> None:
    if level is not None and level != LEVELS[0] and outer not in LEVELS[LEVELS.index(level) :]:
        raise InvalidArgument(f"{name} is {level}, and cannot join a transaction that is {outer}")


def another_database(name: str) -> InvalidArgument:
    return InvalidArgument(
        f"the connection of {name} leads to another database than the app's, so its writes cannot "
        "commit with its checkpoint. They were rolled back: make it a plain step."
    )
