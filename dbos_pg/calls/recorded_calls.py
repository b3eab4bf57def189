"""Calls on the app from a workflow: each commits together with the record of its result."""

from collections.abc import Callable
from typing import Any

import psycopg

from dbos_pg.calls.outages import patiently
from dbos_pg.calls.records import park_as_unreadable, raise_if_failed
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.calls import Call, as_refusal, to_json
from dbos_pg.db.connection import Connection
from dbos_pg.db.writes import Answer, Item
from dbos_pg.errors import DBOSError, SerializationError
from dbos_pg.payloads import PORTABLE, Hint
from dbos_pg.run.history import Recorded, to_recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run

Action = Callable[[Connection], Any]


def recorded_call(run: Run, name: str, action: Action, hint: Hint) -> Operation[Any]:
    call = run.number(name)
    return mapped(
        run.outcome(call, _carry_out(run, call, action)),
        lambda recorded: _load(run, raise_if_failed(run, call, recorded), hint),
    )


def _load(run: Run, recorded: Recorded, hint: Hint) -> Any:
    """These types are ours, so a field that a later release recorded is no cause for doubt."""
    try:
        if recorded.serialization in (None, PORTABLE):
            return hint.load(recorded.output or "null", "the value")
        return run.host.formats.get(recorded.serialization).load(recorded.output)
    except SerializationError as error:
        park_as_unreadable(run, recorded, error)


def _carry_out(run: Run, call: DurableCall, action: Action) -> Operation[Recorded]:
    step = run.signed(call.item())
    # It is kept between tries, since the commit of one that failed may have gone through.
    yield from run.take_position(call, step)
    commit = run.host.engine.database.use(lambda c: _commit(run, c, step, action))
    _, detail = yield from run.answer_of(patiently(commit, lambda: run))
    return to_recorded(detail)


def _commit(run: Run, connection: Connection, step: Item, action: Action) -> Answer:
    def call(function: str, item: Item) -> Answer:
        made = Call(function, step=to_json(item))
        answer: Answer = connection.rows(made.statement, made.parameters)[0]
        return answer

    with connection.transaction():
        verdict, detail = call("open_step", step)
        if verdict != "done":
            return verdict, detail
        call("commit_step", step | _outcome(run, connection, action))
        # Gives the record, or fences a run that has just cancelled its own workflow.
        return call("open_step", step)


def _outcome(run: Run, connection: Connection, action: Action) -> Item:
    format = run.host.formats.get(PORTABLE)
    try:
        with connection.transaction():
            return {"output": format.dump(action(connection))}
    except DBOSError as refusal:
        return {"error": format.dump_error(refusal)}
    except psycopg.Error as error:
        if (known := as_refusal(error, connection.schema)) is None:
            raise
        return {"error": format.dump_error(known)}
