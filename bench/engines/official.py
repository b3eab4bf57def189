"""The official SDK, tuned for throughput: fast polling, few threads, and no ping before a query."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbos import DBOS

from bench.engines import QUEUE, main


@DBOS.step()
def add_one(number: int) -> int:
    return number + 1


@DBOS.workflow()
def three_steps(number: int) -> int:
    return add_one(add_one(add_one(number)))


WORKFLOWS = {"three_steps": three_steps}


@contextmanager
def launched(url: str, queues: list[str]) -> Iterator[None]:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": "bench",
            "log_level": "ERROR",
            "max_executor_threads": 4,
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )
    DBOS.listen_queues(queues)
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


def enqueue(url: str, workflow: str, count: int) -> None:
    with launched(url, queues=[]):
        queue = DBOS.register_queue(QUEUE, polling_interval_sec=0.1)
        for number in range(count):
            queue.enqueue(WORKFLOWS[workflow], number)


if __name__ == "__main__":
    main(enqueue, lambda url: launched(url, queues=[QUEUE]))
