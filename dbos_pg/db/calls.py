"""A call to one SQL function, and what its errors mean."""

import json
from collections.abc import Callable
from functools import cache

import psycopg

from dbos_pg import errors
from dbos_pg.db.citus import is_node_away, may_have_lost_node
from dbos_pg.db.connection import Connection
from dbos_pg.db.own_names import relation_names
from dbos_pg.db.schema_name import DEFAULT_SCHEMA

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode

_REFUSALS: dict[str, Callable[[str], errors.DBOSError]] = {
    "DB001": errors.WorkflowConflict,
    "DB002": errors.WorkflowNotFound,
    "DB003": errors.WorkerUnknown,
    "23503": errors.WorkflowNotFound,
}

# Codes of warnings, whose detail is a workflow's id.
UNCHANGED, CHILDREN_LEFT, BACKING_OFF, PAST_THE_END = "01DC1", "01DC3", "01DC4", "01DC5"
FORGOT_LATER_STEPS, ALREADY_FORKED = "01DC8", "01DC9"

_OUTAGES = (
    "08",  # The connection failed.
    "25006",  # The server is read-only.
    "40001",  # Our calls are `read committed`, so this is a conflict with a standby's recovery.
    "53",  # Out of resources.
    "57P",  # Shutting down. A cancelled statement, 57014, may be cancelled every time.
    "58030",  # An I/O error.
)

# These share their code with the limits on data.
_RUN_OUT_IN = ("PreCommit_Notify", "GetNewTransactionId", "GetNewMultiXactId")

# Passes SQL null, for the parameters whose default is something else.
NULL = object()


class Call:
    """Arguments that are None are left out, so that they take their defaults."""

    def __init__(self, function: str, /, **arguments: object) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        self.statement = _statement(function, tuple(given))
        self.parameters = [None if value is NULL else value for value in given.values()]


@cache
def _statement(function: str, parameters: tuple[str, ...]) -> str:
    return f"select * from dbos.{function}({', '.join(f'{name} => %s' for name in parameters)})"


def as_refusal(error: psycopg.Error, schema: str) -> errors.DBOSError | None:
    """Our error for a refusal by one of our functions. None for any other failure."""
    code, diagnostic = error.sqlstate or "", error.diag
    message = diagnostic.message_primary or str(error)
    if code in ("23503", "23505") and _is_about_users_table(diagnostic, schema):
        # A user's own constraint, such as a foreign key to a workflow that was to be deleted.
        return errors.InvalidArgument(message)
    if code == "23505":
        return errors.QueueDeduplicated(message, diagnostic.message_detail)
    if is_full(error):
        return None
    # Classes 22 and 54 are bad data, and data past one of Postgres's own limits.
    kind = errors.InvalidArgument if code.startswith(("22", "54")) else _REFUSALS.get(code)
    if kind is None:
        return None
    refusal = kind(message)
    if diagnostic.message_hint:
        refusal.add_note(diagnostic.message_hint)
    return refusal


def _is_about_users_table(diagnostic: psycopg.errors.Diagnostic, schema: str) -> bool:
    if diagnostic.schema_name != schema:
        return diagnostic.schema_name is not None
    return schema != DEFAULT_SCHEMA and diagnostic.table_name not in relation_names()


def is_stale_statement(error: psycopg.Error) -> bool:
    """True if an upgrade added a column to the result of a statement prepared before it."""
    return error.sqlstate == "0A000" and error.diag.source_function == "RevalidateCachedQuery"


def is_full(error: psycopg.Error) -> bool:
    """True if the server has no room on its disk, or in its queue of notifications, or has
    run out of transaction ids."""
    return error.sqlstate == "53100" or (
        error.sqlstate == "54000" and error.diag.source_function in _RUN_OUT_IN
    )


def is_outage(error: psycopg.Error, connection: Connection | psycopg.AsyncConnection) -> bool:
    """True if the fault is the server's or the network's, so that a new connection may succeed."""
    return (
        connection.closed
        or is_stale_statement(error)
        or is_full(error)
        or is_node_away(error)
        or may_have_lost_node(error)
        or (error.sqlstate or "").startswith(_OUTAGES)
    )
