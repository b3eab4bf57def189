"""The official SDK, tuned for throughput: fast polling, few threads, and no ping before a query."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy
from dbos import DBOS, DBOSClient

from bench.engines import OPTIONS, QUEUE, QUEUES, main, report_start, time_calls, time_round_trips

POLLING_SECONDS = OPTIONS.get("polling", 0.1)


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


@DBOS.workflow()
def empty(number: int) -> int:
    return number


@DBOS.workflow()
def count_up(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = add_one(number)
    return number


@DBOS.workflow()
def stamp(number: int) -> None:
    report_start()


WORKFLOWS = {body.__name__: body for body in (three_steps, parent, empty, count_up, stamp)}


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
        for name in QUEUES:
            DBOS.register_queue(name, polling_interval_sec=POLLING_SECONDS)
        queue = DBOS.retrieve_queue(QUEUE)
        for _ in range(count):
            queue.enqueue(WORKFLOWS[workflow], argument)


def connect(url: str) -> DBOSClient:
    address = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
    engine = sqlalchemy.create_engine(address, pool_pre_ping=False)
    return DBOSClient(system_database_engine=engine, application_name="bench")


def produce(url: str, count: int) -> float:
    client = connect(url)
    return time_calls(
        lambda: client.enqueue({"workflow_name": "empty", "queue_name": QUEUE}, 0), count
    )


def probe(url: str, count: int) -> list[tuple[float, float]]:
    client = connect(url)

    def round_trip() -> None:
        handle = client.enqueue({"workflow_name": "stamp", "queue_name": QUEUE}, 0)
        handle.get_result(polling_interval_sec=POLLING_SECONDS)

    return time_round_trips(round_trip, count)


if __name__ == "__main__":
    main(lambda url: launched(url, QUEUES), enqueue=enqueue, produce=produce, probe=probe)
