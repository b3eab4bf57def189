"""A workflow that answers for ever, and its caller. The released code has no such calls."""

import time

import dbos_pg as dbos
from bench.engines import QUEUE, main, time_round_trips
from bench.engines.ours import app, enqueue, serve

WORKFLOW_ID = "counter"


@app.workflow
async def counter(generation_size: int, total: int = 0) -> None:
    for _ in range(generation_size):
        request = await dbos.recv_request_async(timeout=None)
        total += request.value
        await request.reply_async(total)
    dbos.continue_as_new(generation_size, total)


def ask(url: str, count: int) -> tuple[list[float], int]:
    """Asks without a pause. Gives the seconds that each took, and the last reply."""
    seconds = []
    with dbos.Client(url, "bench") as client:
        for _ in range(count):
            started_at = time.perf_counter()
            total = client.ask(WORKFLOW_ID, 1)
            seconds.append(time.perf_counter() - started_at)
    return seconds, total


def compare(url: str, count: int) -> dict[str, list[float]]:
    """Seconds for an ask and for an enqueue-to-result, in turns, each with the worker idle."""
    with dbos.Client(url, "bench") as client:
        calls = {
            "ask": lambda: client.ask(WORKFLOW_ID, 1),
            "enqueue to result": lambda: client.enqueue("empty", 0, queue=QUEUE).result(),
        }
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(count):
            for name, call in calls.items():
                [(sent_at, ended_at)] = time_round_trips(call, 1)
                seconds[name].append(ended_at - sent_at)
    return seconds


if __name__ == "__main__":
    main(serve, enqueue=enqueue, ask=ask, compare=compare)
