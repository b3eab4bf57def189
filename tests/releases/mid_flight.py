"""Workflows for the released code to leave unfinished, each with where it stops and what it gives.

The gate is shut before the upgrade and open after it. Then each is also sent a message on "go",
and two hours pass.
"""

import asyncio
import socketserver
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import NamedTuple

import dbos_pg as dbos
from tests.releases.steps import (
    HOUR,
    broken,
    broken_async,
    endless,
    failing,
    flaky,
    flaky_async,
    held,
    held_async,
    is_gate_open,
    note,
    pay,
    pay_async,
    until,
    until_async,
    work,
    work_async,
)

YEAR = 365 * 24 * HOUR
KILLED, SUSPENDED = "killed", "suspended"
SEMAPHORE = asyncio.Semaphore(1)


class Case(NamedTuple):
    """It is mid-flight once these labels are in the journal and in the database, for this reason.

    `reason` is that of `dbos.explain_workflow`. `returns` is a list of words.
    """

    workflow: str
    arguments: list[str]
    returns: str
    reason: str
    begun: str = ""
    recorded: str = ""


CASES = {}


def stops(reason, *, returns, **labels):
    def declare(body):
        CASES[body.__name__] = Case(body.__name__, [], returns, reason, **labels)
        return dbos.workflow(body)

    return declare


def pauses(*, returns, begun="", recorded=""):
    """For a body that calls `pause`. It runs twice, to be killed there and to be suspended."""

    def declare(body):
        name = body.__name__
        for how, reason in {KILLED: "running", SUSPENDED: "waiting_for_message"}.items():
            CASES[f"{name}.{how}"] = Case(name, [how], returns, reason, f"{begun} {how}", recorded)
        return dbos.workflow(body)

    return declare


def pause(how):
    if how == KILLED:
        held(how)
    else:
        note(how)
        dbos.recv("go", timeout=None)


async def pause_async(how):
    if how == KILLED:
        await held_async(how)
    else:
        note(how)
        await dbos.recv_async("go", timeout=None)


async def race(*calls):
    index, value = await dbos.select_step(*calls)
    return f"{index}:{value}"


@dbos.workflow
def child(label):
    return work(label)


@dbos.workflow
async def child_async(label):
    return await work_async(label)


@dbos.workflow
async def held_child(label):
    return await held_async(label)


@dbos.workflow
async def waiting_child(label):
    await dbos.sleep_async(HOUR)
    return await work_async(label)


@dbos.workflow
async def broken_child(label):
    return await broken_async(label)


@pauses(returns="A B C D E F")
def sequence(how):
    before = [work("a"), pay("b"), child("c")]
    pause(how)
    return [*before, work("d"), pay("e"), child("f")]


@pauses(returns="A B C D E F")
async def sequence_async(how):
    before = [await work_async("a"), await pay_async("b"), await child_async("c")]
    await pause_async(how)
    return [*before, await work_async("d"), await pay_async("e"), await child_async("f")]


@stops("sleeping", returns="A B")
def asleep():
    before = work("a")
    dbos.sleep(HOUR)
    return [before, work("b")]


@stops("waiting_for_message", returns="A late B")
async def recv_that_times_out():
    before = await work_async("a")
    return [before, await dbos.recv_async("never", HOUR, "late"), await work_async("b")]


@pauses(returns="A B C D E")
async def gather_recorded(how):
    before = await asyncio.gather(work_async("a", ["c"]), pay_async("b"), work_async("c"))
    await pause_async(how)
    return before + await asyncio.gather(work_async("d"), work_async("e"))


@stops("running", returns="A B C D E", begun="a c", recorded="b d")
async def gather_partly_recorded():
    calls = [held_async("a"), work_async("b"), held_async("c"), work_async("d")]
    return [*await asyncio.gather(*calls), await work_async("e")]


@stops("running", returns="A B C", begun="a b")
async def gather_with_nothing_recorded():
    return [*await asyncio.gather(held_async("a"), held_async("b")), await work_async("c")]


@stops("running", returns="A ValueError('B') C D", begun="a", recorded="b c")
async def gather_with_an_error():
    calls = [held_async("a"), failing("b"), work_async("c")]
    first, error, last = await asyncio.gather(*calls, return_exceptions=True)
    return [first, repr(error), last, await work_async("d")]


@stops("waiting_for_message", returns="go A None B", recorded="a")
async def gather_of_waits():
    calls = [dbos.recv_async("go", timeout=None), work_async("a"), dbos.sleep_async(HOUR)]
    return [*map(str, await asyncio.gather(*calls)), await work_async("b")]


@stops("waiting_for_workflow", returns="A B C D E", begun="a", recorded="b d")
async def gather_of_children():
    calls = [held_child("a"), child_async("b"), waiting_child("c"), work_async("d")]
    return [*await asyncio.gather(*calls), await child_async("e")]


@stops("waiting_for_workflow", returns="A B C D E", begun="c", recorded="a b")
def join():
    handles = [*child.start_many([("a",), ("b",)]), held_child.start("c"), waiting_child.start("d")]
    return [*dbos.join_workflows(handles), child("e")]


@stops("waiting_for_workflow", returns="A B C D E", begun="a b", recorded="c d")
async def join_async():
    handles = await held_child.start_many_async([("a",), ("b",)])
    handles += await child_async.start_many_async([("c",), ("d",)])
    return [*await dbos.join_workflows_async(handles), await child_async("e")]


@pauses(returns="A B C D")
async def join_recorded(how):
    before = await dbos.join_workflows_async(await child_async.start_many_async(zip("ab")))
    await pause_async(how)
    return before + await dbos.join_workflows_async(await child_async.start_many_async(zip("cd")))


@pauses(returns="B A")
async def select_workflow_recorded(how):
    handles = [await waiting_child.start_async("a"), await child_async.start_async("b")]
    winner = await dbos.select_workflow_async(handles)
    await pause_async(how)
    return [await winner.result_async(), await handles[0].result_async()]


@pauses(returns="1:B C")
async def race_won_by_a_step(how):
    won = await race(endless("a"), work_async("b", ["a"]), dbos.recv_async("go", timeout=None))
    await pause_async(how)
    return [won, await work_async("c")]


@pauses(returns="1:first second B")
async def race_won_by_a_recv(how):
    for message in ("first", "second"):
        await dbos.send_async(dbos.workflow_id(), message)
    won = await race(endless("a"), dbos.recv_async(timeout=None), dbos.sleep_async(YEAR))
    await pause_async(how)
    return [won, await dbos.recv_async(timeout=0), await work_async("b")]


@pauses(returns="2:None B")
async def race_won_by_a_sleep(how):
    won = await race(endless("a"), dbos.recv_async("go", timeout=None), dbos.sleep_async(0.1))
    await pause_async(how)
    return [won, await work_async("b")]


@pauses(returns="ValueError('B') C")
async def race_won_by_a_failure(how):
    try:
        won = await race(endless("a"), failing("b", ["a"]))
    except ValueError as error:
        won = repr(error)
    await pause_async(how)
    return [won, await work_async("c")]


@stops("running", returns="1:B C", begun="a b")
async def race_of_steps_undecided():
    won = await race(endless("a"), held_async("b", ["a"]), dbos.sleep_async(YEAR))
    return [won, await work_async("c")]


@stops("waiting_for_message", returns="1:go A")
async def race_of_waits_undecided():
    won = await race(dbos.sleep_async(YEAR), dbos.recv_async("go", timeout=None))
    return [won, await work_async("a")]


@pauses(returns="A UNDO-C E")
async def task_group_failure(how):
    results = [await work_async("a")]
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(endless("b"))
            group.create_task(failing("c", ["b", "d"]))
            group.create_task(endless("d"))
            group.create_task(dbos.sleep_async(HOUR))
    except* ValueError as errors:
        results += [await work_async(f"undo-{error}".lower()) for error in errors.exceptions]
    await pause_async(how)
    return [*results, await work_async("e")]


@stops("running", returns="UNDO C", begun="undo")
async def task_group_compensating():
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(endless("a"))
            group.create_task(failing("b", ["a"]))
    except* ValueError:
        undone = await held_async("undo")
    return [undone, await work_async("c")]


@stops("running", returns="A B C", begun="a", recorded="b")
async def task_group_partly_recorded():
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(held_async("a")), group.create_task(work_async("b"))]
    return [*(task.result() for task in tasks), await work_async("c")]


@pauses(returns="TOO-SLOW B")
async def step_cancelled_by_wait_for(how):
    try:
        result = await asyncio.wait_for(endless("a"), 0.2)
    except TimeoutError:
        result = await work_async("too-slow")
    await pause_async(how)
    return [result, await work_async("b")]


@stops("waiting_for_message", returns="A")
async def timed_out_just_before_a_wait():
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.Event().wait(), 0.2)
    await dbos.recv_async("go", timeout=None)
    return [await work_async("a")]


@pauses(returns="A B")
async def step_within_wait_for(how):
    before = await asyncio.wait_for(work_async("a"), YEAR)
    await pause_async(how)
    return [before, await asyncio.wait_for(work_async("b"), YEAR)]


@pauses(returns="A letter B")
async def cancelled_recv(how):
    listener = asyncio.create_task(dbos.recv_async(timeout=None))
    before = await work_async("a")
    listener.cancel()
    await asyncio.wait([listener])
    await dbos.send_async(dbos.workflow_id(), "letter")
    await pause_async(how)
    return [before, await dbos.recv_async(timeout=0), await work_async("b")]


@pauses(returns="A B C", recorded="a")
async def bare_task_recorded(how):
    task = asyncio.create_task(work_async("a"))
    between = await work_async("b")
    await pause_async(how)
    return [await task, between, await work_async("c")]


@stops("running", returns="A B C D", begun="a", recorded="b c")
async def bare_task_in_flight():
    task = asyncio.create_task(held_async("a"))
    between = [await work_async("b"), await work_async("c")]
    return [await task, *between, await work_async("d")]


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline())


@cache
def echo_server():
    server = socketserver.TCPServer(("127.0.0.1", 0), Echo)
    Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address


async def echo(word):
    reader, writer = await asyncio.open_connection(*echo_server())
    try:
        writer.write(f"{word}\n".encode())
        return (await reader.readline()).decode().strip()
    finally:
        writer.close()


async def between_steps(how, unrecorded):
    """`unrecorded` gives the next step its label."""
    before = [await work_async(await unrecorded(label)) for label in "ab"]
    await pause_async(how)
    return before + [await work_async(await unrecorded(label)) for label in "cd"]


@pauses(returns="A B C D")
async def awaits_a_thread(how):
    return await between_steps(how, lambda label: asyncio.to_thread(str, label))


@pauses(returns="A B C D")
async def awaits_asyncio_sleep(how):
    return await between_steps(how, lambda label: asyncio.sleep(0.05, label))


@pauses(returns="A B C D")
async def awaits_a_socket(how):
    return await between_steps(how, echo)


@stops("running", returns="A B", recorded="a")
async def polls_a_file():
    before = await work_async("a")
    await until_async(is_gate_open)
    return [before, await work_async("b")]


@pauses(returns="A B C")
async def polls_less_on_replay(how):
    before = await work_async("a")
    for _ in range(0 if is_gate_open() else 3):
        await asyncio.sleep(0.01)
    between = await work_async("b")
    await pause_async(how)
    return [before, between, await work_async("c")]


@stops("running", returns="A B", recorded="a")
async def waits_in_a_thread():
    before = await work_async("a")
    await asyncio.to_thread(until, is_gate_open)
    return [before, await work_async("b")]


@dbos.step
async def throttled(label):
    async with SEMAPHORE:
        await asyncio.sleep(0.05)
        return note(label)


async def contend(first, second, third):
    """Two steps and the body all want the semaphore, which binds it to a loop."""
    steps = asyncio.gather(throttled(first), throttled(second))
    await asyncio.sleep(0.02)
    async with SEMAPHORE:
        own = await work_async(third)
    return [*await steps, own]


@pauses(returns="A B C D E F")
async def shares_a_semaphore(how):
    before = await contend("a", "b", "c")
    await pause_async(how)
    return before + await contend("d", "e", "f")


@stops("waiting_for_message", returns="A B C go D", recorded="a b c")
async def shares_a_semaphore_beside_a_wait():
    listener = asyncio.create_task(dbos.recv_async("go", timeout=None))
    return [*await contend("a", "b", "c"), await listener, await work_async("d")]


# The open gate stands for the deploy that adds the patches "passed" and "ahead".
@pauses(returns="MARKED OLD NEW OLD-AGAIN")
def patches(how):
    marked = work("marked" if dbos.patch("marked") else "unmarked")
    passed = work("new" if is_gate_open() and dbos.patch("passed") else "old")
    pause(how)
    ahead = work("new" if dbos.patch("ahead") else "old")
    return [marked, passed, ahead, work("new-again" if dbos.patch("passed") else "old-again")]


@pauses(returns="MARKED OLD NEW OLD-AGAIN")
async def patches_async(how):
    marked = await work_async("marked" if await dbos.patch_async("marked") else "unmarked")
    passed = await work_async(
        "new" if is_gate_open() and await dbos.patch_async("passed") else "old"
    )
    await pause_async(how)
    ahead = await work_async("new" if await dbos.patch_async("ahead") else "old")
    again = await work_async("new-again" if await dbos.patch_async("passed") else "old-again")
    return [marked, passed, ahead, again]


@stops("backing_off", returns="A B C")
def backs_off():
    return [work("a"), flaky("b"), work("c")]


@stops("backing_off", returns="A B C", recorded="b")
async def backs_off_in_a_gather():
    return [*await asyncio.gather(flaky_async("a"), work_async("b")), await work_async("c")]


@pauses(returns="FIRST A SECOND THIRD B LAST")
def takes_keys(how):
    before = [note("first"), work("a"), note("second")]
    pause(how)
    return [*before, note("third"), work("b"), note("last")]


@pauses(returns="FIRST SECOND A B THIRD C LAST")
async def takes_keys_async(how):
    first = note("first")
    both = asyncio.gather(work_async("a"), work_async("b"))
    before = [first, note("second"), *await both]
    await pause_async(how)
    return [*before, note("third"), await work_async("c"), note("last")]


@stops("failed", returns="A B C D")
def fails():
    return [work("a"), pay("b"), broken("c"), child("d")]


@stops("failed", returns="A B C D")
async def fails_in_a_gather():
    calls = [work_async("a"), broken_async("b"), pay_async("c")]
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return [*results, await child_async("d")]


@stops("failed", returns="A B C")
async def fails_in_a_child():
    return [await work_async("a"), await broken_child("b"), await work_async("c")]
