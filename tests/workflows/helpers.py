"""Ways to hold a body still, to write one for both flavours, and to read what was recorded."""

import asyncio
import functools
import inspect
import threading

from tests.support import wait_until

PARKED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"


class Gate:
    """Holds those who `enter` until the test opens it."""

    def __init__(self):
        self.arrivals = []
        self._opened = threading.Event()

    def enter(self, who=None):
        self.arrivals.append(who)
        self._opened.wait()

    async def enter_async(self, who=None):
        self.arrivals.append(who)
        await wait_until_async(self._opened.is_set)

    def wait_for_arrivals(self, count=1):
        wait_until(lambda: len(self.arrivals) >= count)

    def open(self):
        self._opened.set()


class CrashOnce:
    """Ends the first run that calls it with no outcome, so that the workflow is replayed."""

    def __init__(self):
        self.has_crashed = False

    def __call__(self):
        if not self.has_crashed:
            self.has_crashed = True
            raise SystemExit("crash")


def as_sync(function):
    """Make a `def` of a body that is written with `yield` in place of `await`."""

    @functools.wraps(function)
    def body(*args, **kwargs):
        calls = function(*args, **kwargs)
        if not inspect.isgenerator(calls):
            return calls
        value = None
        try:
            while True:
                value = calls.send(value)
        except StopIteration as end:
            return end.value

    return body


def as_async(function):
    """Make an `async def` of a body that is written with `yield` in place of `await`."""

    @functools.wraps(function)
    async def body(*args, **kwargs):
        calls = function(*args, **kwargs)
        if not inspect.isgenerator(calls):
            return calls
        advance, value = calls.send, None
        while True:
            try:
                call = advance(value)
            except StopIteration as end:
                return end.value
            try:
                advance, value = calls.send, await call
            except BaseException as error:
                advance, value = calls.throw, error

    return body


async def wait_until_async(predicate):
    while not predicate():
        await asyncio.sleep(0.01)


def column(db, query, *parameters):
    return [row[0] for row in db.execute(query, parameters or None)]


def count_workflows(db):
    return db.execute("select count(*) from dbos.workflows").fetchone()[0]


def recorded_steps(db, handle):
    return db.execute(
        "select step_id, name, output from dbos.steps where workflow_id = %s order by step_id",
        [handle.workflow_id],
    ).fetchall()


def wait_for_status(handle, status):
    wait_until(lambda: handle.status().status == status)
