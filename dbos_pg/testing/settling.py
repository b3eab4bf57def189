"""Waiting until nothing more can happen unless time passes."""

import time
from asyncio import _get_running_loop, run_coroutine_threadsafe, sleep
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.rows import args_row

from dbos_pg.db.schema_name import rename_statement
from dbos_pg.run.async_run import AsyncRun
from dbos_pg.testing.apps import workers_on
from dbos_pg.worker.worker import Worker

_STATE = Path(__file__).with_name("state.sql").read_text(encoding="utf-8")
POLL_SECONDS = 0.002


class State(NamedTuple):
    running: list[str]
    has_chores: bool
    next_timer_at: int | None
    fingerprint: object


def settle(connection: psycopg.Connection[Any], schema: str, timeout: float) -> int | None:
    """Gives the instant of the next timer, if there is one."""
    deadline = time.monotonic() + timeout
    while True:
        workers = _workers(connection, schema)
        state = _read(connection, schema, workers)
        for worker in workers:
            if state.has_chores:
                worker.housekeeper.poke()
            # A wait that stays in memory has no timer in the database.
            for run in worker.owned_runs.snapshot().runs.values():
                run.unload()
        # Only a claim knows whether limits, versions and pauses let a waiting workflow run.
        if (
            not (state.running or state.has_chores)
            and all(_claim_once(worker, deadline) for worker in workers)
            and _read(connection, schema, workers) == state
        ):
            return state.next_timer_at
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"workflows were still busy after {timeout:g} s (running: {state.running}). "
                "Give a longer timeout=, or use jump() to move the clock under a running step."
            )
        time.sleep(POLL_SECONDS)


def unload_idlers(connection: psycopg.Connection[Any], schema: str) -> list[AsyncRun]:
    """Suspends the async runs that only wait for a timer, and gives those that stay loaded."""
    workers = _workers(connection, schema)
    owned = [run for worker in workers for run in worker.owned_runs.snapshot().runs.values()]
    runs = [run for run in owned if isinstance(run, AsyncRun)]
    # A test that is on the workflows' loop cannot wait for it, but nothing runs there meanwhile.
    if loops := {worker.event_loop() for worker in workers if runs} - {_get_running_loop()}:
        for run in runs:
            if run.seconds_to_timer() is not None:
                run.unload()
        for loop in loops:
            run_coroutine_threadsafe(sleep(0), loop).result()
    for run in runs:
        if run.last_write is not None:
            run.last_write.within(10).perform()
    return [run for run in runs if not run.has_ended]


def _workers(connection: psycopg.Connection[Any], schema: str) -> list[Worker]:
    workers = workers_on(connection.info.dbname)
    return [each for each in workers if each.engine.settings.schema == schema]


def _read(connection: psycopg.Connection[Any], schema: str, workers: list[Worker]) -> State:
    statement = sql.SQL(rename_statement(_STATE, schema))
    with connection.cursor(row_factory=args_row(State)) as cursor:
        [state] = cursor.execute(statement, [[each.config.application for each in workers]])
        return state


def _claim_once(worker: Worker, deadline: float) -> bool:
    """True once the worker has made a whole claim, with all its slots free."""
    if not worker.definitions:
        return True
    if any(slots.free < slots.size for slots in (worker.threads, worker.tasks)):
        return False
    # The next claim may have counted its room already, so it is the one after that counts.
    claim = worker.owned_runs.snapshot().last_claim + 2
    while time.monotonic() < deadline:
        held = worker.owned_runs.snapshot()
        if held.runs:
            return False
        if held.last_claim < claim:
            worker.dispatcher.poke()
        elif claim not in held.open_claims:
            return True
        time.sleep(POLL_SECONDS)
    return False
