"""Absurd, tuned for throughput: several clients, each with its own connection, claim in batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Thread

import psycopg
from absurd_sdk import Absurd, TaskContext

from bench.engines import OPTIONS, QUEUE, main


def add_one(number: int) -> int:
    return number + 1


def count_up(steps: int, context: TaskContext, number: int = 0) -> int:
    for _ in range(steps):
        number = context.step("add_one", partial(add_one, number))
    return number


def three_steps(number: int, context: TaskContext) -> int:
    return count_up(3, context, number)


def enqueue(url: str, workflow: str, count: int, argument: int) -> None:
    # The SDK has no schema; its makers ship that in their command line tool.
    from absurdctl import BUNDLED_SCHEMA_SQL

    with psycopg.connect(url) as db:
        db.execute(BUNDLED_SCHEMA_SQL)
        client = Absurd(db, QUEUE)
        client.create_queue()
        for _ in range(count):
            client.spawn(workflow, argument, queue=QUEUE)


@contextmanager
def serve(url: str) -> Iterator[None]:
    clients = [Absurd(url, QUEUE) for _ in range(OPTIONS.get("clients", 4))]
    for number, client in enumerate(clients):
        for task in (three_steps, count_up):
            client.register_task(task.__name__)(task)
        work = partial(client.start_worker, f"client-{number}", batch_size=50, poll_interval=0.1)
        Thread(target=work, daemon=True).start()
    yield


if __name__ == "__main__":
    main(serve, enqueue=enqueue)
