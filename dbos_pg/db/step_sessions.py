"""The statements around a transaction step, which leave its session as they found it."""

import functools
import hashlib
from typing import Any

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from dbos_pg.core.operations import Operation
from dbos_pg.db.callers_transaction import Execute
from dbos_pg.db.connection import MAY_NOTIFY, Settings
from dbos_pg.db.transactions import AnyConnection

# `discard all` would also drop the plans of our functions, and needs a round trip of its own. By
# then a pooler would have given the session to someone else.
_RESET = (
    "reset all; reset session authorization; reset role; close all; deallocate all; unlisten *; "
    "discard temp; discard sequences; select pg_catalog.pg_advisory_unlock_all()"
)
# A pooler makes settings with `set`, which a reset would undo. This goes in one message with the
# step's own `begin`, so that both get the same session.
_LOOK = """
    begin isolation level read committed;
    select pg_backend_pid(), current_setting('role'), string_agg(
        format('; select pg_catalog.set_config(%L, %L, false)', name, setting), ''
    )
    from pg_catalog.pg_settings where source = 'session' and name !~ '^transaction_';
    commit;
"""
# The same few texts come at every step, and quoting one builds a whole transformer.
_quote = functools.lru_cache(256)(sql.quote)


def beginning(opening: str, settings: Settings, workflow_id: str | None = None) -> str:
    """None of these takes a snapshot, so the body may still lock a table before it has one."""
    statements = [opening, f"set local {MAY_NOTIFY}"]
    if workflow_id is not None:
        # dbos._explain_lock finds the session by this.
        mark = hashlib.sha256(workflow_id.encode()).hexdigest()[:8]
        name = _quote(f"{settings['application_name']} {mark}")
        statements.append(f"set local application_name = {name}")
    return "; ".join([*statements, "show transaction_read_only"])


def begin(connection: AnyConnection, statements: str) -> Operation[bool]:
    """Gives whether the server lets the transaction write."""
    if connection.reset is not None and connection.pid == connection.info.backend_pid:
        [(is_read_only,)] = yield Execute(connection, statements)
    else:
        # Behind a pooler each step may get another session.
        [found, (is_read_only,)] = yield Execute(connection, _LOOK + statements)
        connection.pid, connection.role, restore = found
        connection.reset = f"{_RESET}{restore or ''}; set role {_quote(connection.role)}"
    return bool(is_read_only == "off")


def before_checkpoint(
    connection: AnyConnection | psycopg.Connection[Any], role: str, also: str = ""
) -> Execute:
    """The body's role may not be allowed to checkpoint, and its time limit is for its own
    statements. Its deferred triggers run first, while they still have that role."""
    return Execute(
        connection,
        "set local statement_timeout = 0; set constraints all immediate; "
        f"set local role {_quote(role)}{also}",
    )


def commit(connection: AnyConnection, *, resets: bool) -> Execute:
    """A reset can fail after the commit, so it is for a caller who can look up what happened."""
    return Execute(connection, f"commit; {connection.reset}" if resets else "commit")


def roll_back(connection: AnyConnection) -> Operation[None]:
    status = connection.info.transaction_status
    if connection.reset is None or status in (TransactionStatus.ACTIVE, TransactionStatus.UNKNOWN):
        return
    rollback = "" if status == TransactionStatus.IDLE else "rollback; "
    try:
        yield Execute(connection, rollback + connection.reset)
    except BaseException as error:
        connection.pgconn.finish()
        if not isinstance(error, psycopg.Error):
            raise
