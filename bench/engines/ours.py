"""dbos_pg, with its default settings unless a workload is about one of them.

The released code runs this module too, so it uses only public names.
"""

import asyncio
import functools
import gc
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

import dbos_pg as dbos
from bench.engines import OPTIONS, QUEUE, QUEUES, main, report_start, time_calls, time_round_trips

app = dbos.DBOS("bench", **OPTIONS)
for name in QUEUES:
    app.queue(name)


@dbos.step
def add_one(number: int) -> int:
    return number + 1


@dbos.step
async def add_one_async(number: int) -> int:
    return number + 1


@app.workflow
def three_steps(number: int) -> int:
    return add_one(add_one(add_one(number)))


@app.workflow
async def three_steps_async(number: int) -> int:
    return await add_one_async(await add_one_async(await add_one_async(number)))


@app.workflow
async def empty(number: int) -> int:
    return number


@app.workflow
async def stamp(number: int) -> None:
    report_start()


@app.workflow
def count_up(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = add_one(number)
    return number


@app.workflow
async def count_up_async(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await add_one_async(number)
    return number


@dbos.step
async def process_id() -> int:
    return os.getpid()


@app.workflow
async def replayed(steps: int) -> list[int]:
    """Takes its steps, waits for a message, and gives the processes that ran them."""
    processes = {await process_id() for _ in range(steps)}
    await dbos.recv_async(timeout=None)
    return sorted(processes)


@dbos.step
def process_id_sync() -> int:
    return os.getpid()


@app.workflow
def timed_replay(steps: int) -> tuple[float, list[int]]:
    """Like `replayed`, and first gives the seconds in which its last run got through its steps."""
    started_at = time.perf_counter()
    processes = {process_id_sync() for _ in range(steps)}
    seconds = time.perf_counter() - started_at
    dbos.recv(timeout=None)
    return seconds, sorted(processes)


@app.workflow
async def timed_replay_async(steps: int) -> tuple[float, list[int]]:
    started_at = time.perf_counter()
    processes = {await process_id() for _ in range(steps)}
    seconds = time.perf_counter() - started_at
    await dbos.recv_async(timeout=None)
    return seconds, sorted(processes)


@app.workflow
async def gathered(branches: int) -> int:
    """Gives the number of branches that got their own result."""

    async def branch(number: int) -> int:
        return await add_one_async(await add_one_async(number))

    results = await asyncio.gather(*(branch(number) for number in range(branches)))
    return sum(result == number + 2 for number, result in enumerate(results))


@dbos.step
async def hang() -> None:
    await asyncio.Event().wait()


@app.workflow
async def endless(number: int) -> None:
    await hang()


@app.workflow
def child(number: int) -> int:
    return number


@app.workflow
async def child_async(number: int) -> int:
    return number


@app.workflow
def parent(children: int) -> int:
    return sum(dbos.join_workflows(child.start_many((n,) for n in range(children))))


@app.workflow
async def parent_async(children: int) -> int:
    handles = await child_async.start_many_async((n,) for n in range(children))
    return sum(await dbos.join_workflows_async(handles))


@app.workflow
def sleeper(seconds: int) -> None:
    dbos.sleep(seconds)


@app.workflow
def receiver(number: int) -> float:
    """How long the message took to come. Its value is the time of sending."""
    sent_at = dbos.recv(timeout=None)
    return time.time() - sent_at


@dbos.step
async def fetch_page(number: int) -> str:
    """20 KB of text, which compresses about as prose does."""
    start = number * 997 % (len(prose()) - 20_000)
    return prose()[start : start + 20_000]


@functools.cache
def prose() -> str:
    chance = random.Random(0)
    words = [chance.randbytes(chance.randint(1, 4)).hex() for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return " ".join(chance.choices(words, weights, k=50_000))


@app.workflow
async def long_history(steps: int) -> tuple[float, int]:
    """Gives the seconds from the sending of a message to its own end, and the characters read."""
    characters = 0
    for number in range(steps):
        characters += len(await fetch_page(number))
    sent_at = await dbos.recv_async(timeout=None)
    return time.time() - sent_at, characters


def enqueue(url: str, workflow: str, count: int, argument: int) -> None:
    # A launch installs the schema and registers the queue.
    app.launch(url)
    app.shutdown()
    with psycopg.connect(url) as db:
        db.execute(
            "select dbos.enqueue_many(%s, array_agg(json_build_array(%s)), %s)"
            " from generate_series(1, %s)",
            [workflow, argument, QUEUE, count],
        )


@contextmanager
def serve(url: str) -> Iterator[None]:
    # As `dbos-pg worker` does.
    gc.set_threshold(100_000)
    app.launch(url)
    try:
        yield
    finally:
        app.shutdown(timeout=0)


def produce(url: str, count: int) -> float:
    with dbos.Client(url, "bench") as client:
        return time_calls(lambda: client.enqueue("empty", 0, queue=QUEUE), count)


def probe(url: str, count: int) -> list[tuple[float, float]]:
    with dbos.Client(url, "bench") as client:
        return time_round_trips(lambda: client.enqueue("stamp", 0, queue=QUEUE).result(), count)


if __name__ == "__main__":
    main(serve, enqueue=enqueue, produce=produce, probe=probe)
