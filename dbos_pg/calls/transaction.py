"""Running a body in a database transaction, and committing its checkpoint with it."""

import logging
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import psycopg

from dbos_pg.calls.attempt import Asked, StepAttempt, StepStatus
from dbos_pg.calls.builtin import record_error
from dbos_pg.calls.nesting import EndCallback, tell_end
from dbos_pg.calls.records import StepResult
from dbos_pg.calls.retry_after import underlying
from dbos_pg.calls.supplied_connections import Supplied, another_database
from dbos_pg.calls.transaction_retries import (
    Conflict,
    InDoubt,
    NotOurs,
    Unwritable,
    require_open,
    setback_of,
)
from dbos_pg.core.operations import Effect, Operation
from dbos_pg.core.promise import Promise
from dbos_pg.db import step_sessions
from dbos_pg.db.callers_transaction import Execute
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.connection import unavailable
from dbos_pg.db.schema_name import rename_statement
from dbos_pg.db.transactions import AnyConnection, OneConnection, TransactionPools
from dbos_pg.errors import DatabaseUnavailable
from dbos_pg.run.context import Place
from dbos_pg.run.history import Recorded, to_recorded
from dbos_pg.run.run import Run

logger = logging.getLogger("dbos_pg")

Body = Callable[[AnyConnection, list[EndCallback]], Effect]
# So many in one step are no accident: the body may outlast a timeout of the server's, say.
MOST_FAULTS = 5
# About two seconds of tries, on a connection of the user's that fails while ours work.
MOST_REFUSALS = 12


def transact_unrecorded(
    source: OneConnection | Supplied, begin: str, body: Body, here: Place | None
) -> Operation[Any]:
    """In a step it waits out an outage, unless the transaction may have committed."""
    callbacks: list[EndCallback] = []

    def work(connection: AnyConnection, can_write: bool) -> Operation[Any]:
        return (yield body(connection, callbacks))

    def once() -> Operation[Any]:
        if isinstance(source, Supplied):
            return (yield from source.in_transaction(begin, work, may_join=True))
        try:
            connection = yield source
        except psycopg.OperationalError as error:
            raise Unwritable(error) from None
        return (yield from _in_transaction(source, connection, begin, work))

    attempt = 0
    while True:
        try:
            result = yield from once()
        except InDoubt as doubt:
            raise unavailable(doubt) from None
        except Unwritable as outage:
            tell_end(callbacks, outage)
            if here is None or (isinstance(source, Supplied) and attempt >= MOST_REFUSALS):
                raise unavailable(outage.error or outage) from None
            here.check()
        except Conflict as conflict:
            tell_end(callbacks, conflict)
        except Exception as error:
            if (replaced := tell_end(callbacks, error)) is not None:
                raise replaced from error
            raise
        else:
            tell_end(callbacks, None)
            return result
        attempt += 1
        yield _jitter(attempt)


def transact(
    run: Run,
    asked: Asked,
    level: str | None,
    body: Body,
    result: StepResult,
    supplied: Supplied | None = None,
) -> Operation[Recorded]:
    call, pools = asked.call, run.host.transactions
    opening = f"begin isolation level {level}" if supplied is None else supplied.opening
    schema = run.host.engine.settings.schema
    begin = step_sessions.beginning(opening, run.host.engine.settings, run.workflow_id)
    attempt = faults = refusals = 0
    callbacks: list[EndCallback] = []

    def work(connection: AnyConnection, can_write: bool) -> Operation[Recorded]:
        if not can_write:
            raise Unwritable
        started = time.monotonic()
        status = StepStatus(call.step_id, 1, 1)
        inside = StepAttempt(run, asked, status, body(connection, callbacks))
        output = result.encode((yield inside))
        require_open(connection)
        elapsed_ms = round((time.monotonic() - started) * 1000)
        item = call.item(
            kind=call.kind, output=output, serialization=run.format.tag, elapsed_ms=elapsed_ms
        )
        run.check()
        try:
            if supplied is None:
                yield step_sessions.before_checkpoint(connection, connection.role)
            else:
                yield from supplied.before_checkpoint(connection)
            yield from run.take_position(call, item)
            commit = Call("commit_step", step=to_json(run.signed(item)))
            [(verdict, completed_at)] = yield Execute(
                connection, rename_statement(commit.statement, schema), commit.parameters
            )
        except psycopg.errors.QueryCanceled as error:
            # The statement was ours, so this is not the body's outcome.
            raise InDoubt(str(error)) from None
        except (psycopg.errors.InvalidSchemaName, psycopg.errors.UndefinedFunction) as error:
            # With a context, it comes from a deferred trigger of the user's.
            if supplied is None or error.diag.context:
                raise
            raise NotOurs from None
        if verdict != "done":
            raise NotOurs
        return result.as_recorded(item, int(completed_at))

    while True:
        yield from run.suspension.pause_if_draining()
        if supplied is not None:
            once = supplied.in_transaction(begin, work, may_join=False)
        else:
            try:
                connection = yield pools
            except psycopg.Error as error:
                run.crash(error)
                run.stop_body()
            if connection is None:
                continue
            once = _in_transaction(pools, connection, begin, work)
        try:
            recorded: Recorded = yield from once
        except Conflict as conflict:
            tell_end(callbacks, conflict)
        except (InDoubt, Unwritable, NotOurs) as doubt:
            # This waits for the workflow's lock, which a commit that is still under way holds.
            _, detail = yield from run.unrefused(run.write("perform_steps", call.item(act="look")))
            has_committed = detail is not None and isinstance(doubt, InDoubt)
            tell_end(callbacks, None if has_committed else doubt)
            if detail is not None:
                return to_recorded(detail)
            if supplied is not None and isinstance(doubt, NotOurs):
                # The look was not fenced, so that connection cannot see this run.
                return (yield from record_error(run, call, another_database(call.name)))
            if supplied is not None and isinstance(doubt, Unwritable):
                refusals += 1
                if refusals == MOST_REFUSALS:
                    why = doubt.error or "it is read-only"
                    problem = f"the app's database works, but not the connection of {call.name}"
                    run.crash(DatabaseUnavailable(f"{problem}: {why}"))
            # By then it is no blip, and the step itself may be what fills the disk.
            if attempt == 10 and isinstance(doubt, Unwritable):
                why = doubt.error or "the server is read-only"
                logger.warning("workflow %r retries %s: %s", run.workflow_id, call.name, why)
            faults += isinstance(doubt, InDoubt)
            if faults == MOST_FAULTS:
                run.crash(DatabaseUnavailable(f"the database keeps failing {call.name}: {doubt}"))
        except Exception as error:
            outcome = underlying(tell_end(callbacks, error) or error)
            return (yield from record_error(run, call, outcome))
        else:
            tell_end(callbacks, None)
            return recorded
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
        require_open(connection)
        yield step_sessions.commit(connection, resets=source.reuses_sessions)
    except GeneratorExit:
        connection.pgconn.finish()
        raise
    except BaseException as error:
        setback = setback_of(error, callers_error, connection, can_write)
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


def _jitter(attempt: int) -> Effect:
    return Promise[None]().within(random.uniform(0, min(0.002 * 2 ** min(attempt, 10), 1)))
