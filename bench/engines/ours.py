"""dbos_pg, with its default settings."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

import dbos_pg as dbos
from bench.engines import QUEUE, main

app = dbos.DBOS("bench")
app.queue(QUEUE)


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


@dbos.step
async def hang() -> None:
    await asyncio.Event().wait()


@app.workflow
async def endless(number: int) -> None:
    await hang()


def enqueue(url: str, workflow: str, count: int) -> None:
    # A launch installs the schema and registers the queue.
    app.launch(url)
    app.shutdown()
    with psycopg.connect(url) as db:
        db.execute(
            "select dbos.enqueue_many(%s, array_agg(json_build_array(number)), %s)"
            " from generate_series(1, %s) as number",
            [workflow, QUEUE, count],
        )


@contextmanager
def serve(url: str) -> Iterator[None]:
    app.launch(url)
    try:
        yield
    finally:
        app.shutdown(timeout=0)


if __name__ == "__main__":
    main(enqueue, serve)
