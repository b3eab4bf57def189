"""The same workflows, written for each engine. Each module is a program with two commands."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

QUEUE = "bench"


def main(
    enqueue: Callable[[str, str, int, int], None],
    serve: Callable[[str], AbstractContextManager[object]],
) -> None:
    match sys.argv[1:]:
        case ["enqueue", url, workflow, count, argument]:
            enqueue(url, workflow, int(count), int(argument))
        case ["serve", url]:
            with serve(url):
                print("ready", flush=True)
                # Input ends when the benchmark does, however it ends.
                sys.stdin.read()
        case _:
            sys.exit("expected `enqueue URL WORKFLOW COUNT ARGUMENT` or `serve URL`")
