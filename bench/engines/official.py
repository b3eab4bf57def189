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


@DBOS.workflow()
def child(number: int) -> int:
    return number


@DBOS.workflow()
def parent(children: int) -> int:
    handles = [DBOS.start_workflow(child, number) for number in range(children)]
    return sum(handle.get_result() for handle in handles)


WORKFLOWS = {"three_steps": three_steps, "parent": parent}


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


def enqueue(url: str, workflow: str, count: int, argument: int) -> None:
    with launched(url, queues=[]):
        queue = DBOS.register_queue(QUEUE, polling_interval_sec=0.1)
        for _ in range(count):
            queue.enqueue(WORKFLOWS[workflow], argument)


if __name__ == "__main__":
    main(enqueue, lambda url: launched(url, queues=[QUEUE]))
