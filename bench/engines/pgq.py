"""pgqueuer, a plain job queue, on asyncpg and uvloop. It claims and finishes jobs in batches."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Thread

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager
from pgqueuer.core.completion import CompletionWatcher

from bench.engines import OPTIONS, main, pauses, report_start


async def empty(job: Job) -> None:
    pass


async def stamp(job: Job) -> None:
    report_start()


async def connect(url: str) -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(url)))


async def enqueue(url: str, workflow: str, count: int, argument: int) -> None:
    queries = await connect(url)
    await queries.install()
    if count:
        await queries.enqueue([workflow] * count, [b"%d" % argument] * count, [0] * count)


async def produce(url: str, count: int) -> float:
    queries = await connect(url)
    await queries.enqueue("empty", b"0")
    started_at = time.perf_counter()
    for _ in range(count):
        await queries.enqueue("empty", b"0")
    return time.perf_counter() - started_at


async def probe(url: str, count: int) -> list[tuple[float, float]]:
    queries = await connect(url)
    trips = []
    # By default the watcher sits on news for 50 ms.
    async with CompletionWatcher(queries.driver, queries=queries, debounce=timedelta(0)) as watcher:
        for pause in pauses(count):
            await asyncio.sleep(pause)
            sent_at = time.time()
            [job_id] = await queries.enqueue("stamp", b"0")
            await watcher.wait_for(job_id)
            trips.append((sent_at, time.time()))
    return trips


async def work(url: str) -> None:
    manager = QueueManager(await connect(url))
    for body in (empty, stamp):
        manager.entrypoint(body.__name__)(body)
    await manager.run(batch_size=OPTIONS.get("batch_size", 500))


@contextmanager
def serve(url: str) -> Iterator[None]:
    Thread(target=uvloop.run, args=[work(url)], daemon=True).start()
    yield


if __name__ == "__main__":
    main(
        serve,
        enqueue=lambda *arguments: uvloop.run(enqueue(*arguments)),
        produce=lambda *arguments: uvloop.run(produce(*arguments)),
        probe=lambda *arguments: uvloop.run(probe(*arguments)),
    )
