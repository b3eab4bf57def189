"""The same workflows, written for each engine. Each module is a program with two commands."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

QUEUE = "bench"


def main(
    enqueue: Callable[[str, str, int], None], serve: Callable[[str], AbstractContextManager[object]]
) -> None:
    match sys.argv[1:]:
        case ["enqueue", url, workflow, count]:
            enqueue(url, workflow, int(count))
        case ["serve", url]:
            with serve(url):
                print("ready", flush=True)
                # Input ends when the benchmark does, however it ends.
                sys.stdin.read()
        case _:
            sys.exit("expected `enqueue URL WORKFLOW COUNT` or `serve URL`")
