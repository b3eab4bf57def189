"""Running a body in a database transaction, and committing its checkpoint with it."""

import logging
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from dbos_pg.calls.attempt import Asked, StepAttempt, StepStatus
from dbos_pg.calls.builtin import record_error
from dbos_pg.calls.records import StepResult
from dbos_pg.calls.retry_after import underlying
from dbos_pg.core.operations import Effect, Operation
from dbos_pg.core.promise import Promise
from dbos_pg.db import step_sessions
from dbos_pg.db.callers_transaction import Execute
from dbos_pg.db.calls import Call, is_full, to_json
from dbos_pg.db.connection import unavailable
from dbos_pg.db.transactions import AnyConnection, OneConnection, TransactionPools
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument
from dbos_pg.run.context import Place
from dbos_pg.run.history import Recorded, to_recorded
from dbos_pg.run.run import Run

logger = logging.getLogger("dbos_pg")

Body = Callable[[AnyConnection], Effect]
# So many in one step are no accident: the body may outlast a timeout of the server's, say.
MOST_FAULTS = 5
# Out of memory, and an I/O error.
_SERVER_FAULTS = ("53200", "58030")


class _Conflict(Exception):
    """The transaction lost to another, and is sure to have rolled back."""


class _InDoubt(Exception):
    """The server or the connection failed, perhaps after the commit, or because of the body."""


class _Unwritable(Exception):
    """The server takes no writes for now, and nothing was committed."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


class _NotOurs(Exception):
    """The checkpoint was refused: the run is fenced, or the step is recorded already."""


def transact_unrecorded(
    source: OneConnection, begin: str, body: Body, here: Place | None
) -> Operation[Any]:
    """In a step it waits out an outage, unless the transaction may have committed."""

    def work(connection: AnyConnection, can_write: bool) -> Operation[Any]:
        return (yield body(connection))

    def once() -> Operation[Any]:
        try:
            connection = yield source
        except psycopg.OperationalError as error:
            raise _Unwritable(error) from None
        return (yield from _in_transaction(source, connection, begin, work))

    attempt = 0
    while True:
        try:
            return (yield from once())
        except _InDoubt as doubt:
            raise unavailable(doubt) from None
        except _Unwritable as outage:
            if here is None:
                raise unavailable(outage.error or outage) from None
            here.check()
        except _Conflict:
            pass
        attempt += 1
        yield _jitter(attempt)


def transact(
    run: Run, asked: Asked, level: str, body: Body, result: StepResult
) -> Operation[Recorded]:
    call, pools = asked.call, run.host.transactions
    begin = step_sessions.beginning(level, run.host.engine.settings, run.workflow_id)
    attempt = faults = 0

    def work(connection: AnyConnection, can_write: bool) -> Operation[Recorded]:
        if not can_write:
            raise _Unwritable
        started = time.monotonic()
        inside = StepAttempt(run, asked, StepStatus(call.step_id, 1, 1), body(connection))
        output = result.encode((yield inside))
        _require_open(connection)
        elapsed_ms = round((time.monotonic() - started) * 1000)
        item = call.item(
            kind=call.kind, output=output, serialization=run.format.tag, elapsed_ms=elapsed_ms
        )
        run.check()
        try:
            yield step_sessions.before_checkpoint(connection)
            yield from run.take_position(call, item)
            commit = Call("commit_step", step=to_json(run.signed(item)))
            [(verdict, completed_at)] = yield Execute(
                connection, commit.statement, commit.parameters
            )
        except psycopg.errors.QueryCanceled as error:
            # The statement was ours, so this is not the body's outcome.
            raise _InDoubt(str(error)) from None
        if verdict != "done":
            raise _NotOurs
        return result.as_recorded(item, completed_at)

    while True:
        yield from run.suspension.pause_if_draining()
        try:
            connection = yield pools
        except psycopg.Error as error:
            run.crash(error)
            run.stop_body()
        if connection is None:
            continue
        try:
            recorded: Recorded = yield from _in_transaction(pools, connection, begin, work)
            return recorded
        except _Conflict:
            pass
        except (_InDoubt, _Unwritable, _NotOurs) as doubt:
            # This waits for the workflow's lock, which a commit that is still under way holds.
            _, detail = yield from run.unrefused(run.write("perform_steps", call.item(act="look")))
            if detail is not None:
                return to_recorded(detail)
            # By then it is no blip, and the step itself may be what fills the disk.
            if attempt == 10 and isinstance(doubt, _Unwritable):
                why = doubt.error or "the server is read-only"
                logger.warning("workflow %r retries %s: %s", run.workflow_id, call.name, why)
            faults += isinstance(doubt, _InDoubt)
            if faults == MOST_FAULTS:
                run.crash(DatabaseUnavailable(f"the database keeps failing {call.name}: {doubt}"))
        except Exception as error:
            return (yield from record_error(run, call, underlying(error)))
        run.give_up_position(call)
        attempt += 1
        yield _jitter(attempt)


def _in_transaction(
    source: TransactionPools | OneConnection,
    connection: AnyConnection,
    begin: str,
    work: Callable[[AnyConnection, bool], Operation[Any]],
) -> Operation[Any]:
    callers_error = sys.exception()
    # None until the transaction has begun.
    can_write: bool | None = None
    try:
        can_write = yield from step_sessions.begin(connection, begin)
        result = yield from work(connection, can_write)
        _require_open(connection)
        yield step_sessions.commit(connection, resets=source.reuses_sessions)
    except GeneratorExit:
        connection.pgconn.finish()
        raise
    except BaseException as error:
        setback = _setback(error, callers_error, connection, can_write)
        if can_write is not True:
            # A session that began while the server was read-only may stay so.
            connection.pgconn.finish()
        try:
            yield from step_sessions.roll_back(connection)
        except GeneratorExit:
            raise
        except BaseException:
            # Cancelled again. The pool would be one connection short for good.
            yield source.give_back(connection)
            raise
        yield source.give_back(connection)
        if setback is None:
            raise
        raise setback from None
    yield source.give_back(connection)
    return result


def _setback(
    error: BaseException,
    callers_error: BaseException | None,
    connection: AnyConnection,
    can_write: bool | None,
) -> Exception | None:
    """What the error means, unless it is the body's own outcome."""
    if not isinstance(error, Exception):
        return None
    if can_write is None and (connection.broken or _is_on_standby(connection)):
        return _Unwritable(error)
    if can_write is None or connection.broken:
        return _InDoubt(str(error))
    for cause in _database_errors(error, callers_error):
        if cause.sqlstate in ("40001", "40P01"):
            return _Conflict()
        if cause.sqlstate in _SERVER_FAULTS:
            return _InDoubt(str(cause))
        # A body that makes its own transaction read-only began with one that could write.
        if is_full(cause) or (cause.sqlstate == "25006" and not can_write):
            return _Unwritable(cause)
    return None


def _is_on_standby(connection: AnyConnection) -> bool:
    return not connection.closed and connection.info.parameter_status("in_hot_standby") == "on"


def _require_open(connection: AnyConnection) -> None:
    status = connection.info.transaction_status
    if status == TransactionStatus.INERROR:
        raise InvalidArgument(
            "the transaction step caught a database error, which had aborted its transaction. "
            "To carry on after one, wrap the statement in `connection.transaction()`."
        )
    if status != TransactionStatus.INTRANS:
        raise InvalidArgument("the transaction step ended its own transaction")


def _database_errors(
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


def _jitter(attempt: int) -> Effect:
    return Promise[None]().within(random.uniform(0, min(0.002 * 2 ** min(attempt, 10), 1)))
