"""The same workflows, written for each engine. Each module is a program with a few commands."""

import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

QUEUE = "bench"
OPTIONS = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))
QUEUES = [QUEUE, *(f"{QUEUE}_{number}" for number in range(1, OPTIONS.pop("queue_count", 1)))]


def main(serve: Callable[[str], AbstractContextManager[object]], **commands: Callable) -> None:
    """Runs `serve URL`, or one of these, whose answer is printed as JSON:

    enqueue URL WORKFLOW COUNT ARGUMENT   installs the schema and fills the queue
    produce URL COUNT                     enqueues one call at a time, and gives the seconds taken
    probe URL COUNT                       runs `stamp`s in turn, and gives when each left and ended
    """
    command, url, *words = sys.argv[1:]
    if command == "serve":
        with serve(url):
            print("ready", flush=True)
            # Input ends when the benchmark does, however it ends.
            sys.stdin.read()
    else:
        arguments: list[Any] = [int(word) if word.isdigit() else word for word in words]
        print(json.dumps(commands[command](url, *arguments)))


def report_start() -> None:
    """The body of `stamp`. It prints, because a job of pgqueuer has no result."""
    print(time.time(), flush=True)


def pauses(count: int) -> Iterator[float]:
    """Long enough for a worker to go idle, and uneven so as not to keep step with its polling."""
    return (random.uniform(0.02, 0.04) for _ in range(count))


def time_calls(call: Callable[[], object], count: int) -> float:
    """Seconds for `count` calls, after one that opens the connection."""
    call()
    started_at = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - started_at


def time_round_trips(call: Callable[[], object], count: int) -> list[tuple[float, float]]:
    trips = []
    for pause in pauses(count):
        time.sleep(pause)
        sent_at = time.time()
        call()
        trips.append((sent_at, time.time()))
    return trips
