"""Which failures of a transaction step are not its outcome."""

from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from dbos_pg.db.calls import is_full
from dbos_pg.db.citus import is_node_away, may_have_lost_node
from dbos_pg.errors import InvalidArgument

_Driver = psycopg.BaseConnection[Any]
# Out of memory, and an I/O error.
_SERVER_FAULTS = ("53200", "58030")


class Conflict(Exception):
    """The transaction lost to another, and is sure to have rolled back."""


class InDoubt(Exception):
    """The server or the connection failed, perhaps after the commit, or because of the body."""


class Unwritable(Exception):
    """The server, or a node that it needs, takes no writes for now, and nothing was committed."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


class NotOurs(Exception):
    """The checkpoint was refused: the run is fenced, or the step is recorded already."""


def setback_of(
    error: BaseException,
    callers_error: BaseException | None,
    connection: _Driver,
    can_write: bool | None,
) -> Exception | None:
    """What the error means, unless it is the body's own outcome."""
    if not isinstance(error, Exception):
        return None
    if can_write is None and (connection.broken or _is_on_standby(connection)):
        return Unwritable(error)
    if can_write is None or connection.broken:
        return InDoubt(str(error))
    for cause in database_errors(error, callers_error):
        if cause.sqlstate in ("40001", "40P01"):
            return Conflict()
        if cause.sqlstate in _SERVER_FAULTS or may_have_lost_node(cause):
            return InDoubt(str(cause))
        # A body that makes its own transaction read-only began with one that could write.
        if is_full(cause) or is_node_away(cause) or (cause.sqlstate == "25006" and not can_write):
            return Unwritable(cause)
    return None


def _is_on_standby(connection: _Driver) -> bool:
    return not connection.closed and connection.info.parameter_status("in_hot_standby") == "on"


def require_open(connection: _Driver) -> None:
    status = connection.info.transaction_status
    if status == TransactionStatus.INERROR:
        raise InvalidArgument(
            "the transaction step caught a database error, which had aborted its transaction. "
            "To carry on after one, wrap the statement in `connection.transaction()`."
        )
    if status != TransactionStatus.INTRANS:
        raise InvalidArgument("the transaction step ended its own transaction")


def database_errors(
    error: BaseException | None, callers_error: BaseException | None
) -> Iterator[psycopg.Error]:
    """Looks through the wrappers that an ORM or the body may have put on it."""
    # An error that the caller was already handling is in the chain too, and is not this one's.
    seen = {id(callers_error)}
    while error is not None and id(error) not in seen:
        if isinstance(error, psycopg.Error):
            yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
