"""Runs one function in several processes, which stop together."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from dbos_pg.cli.output import reporting_errors
from dbos_pg.cli.signals import POLL_SECONDS, StopSignals
from dbos_pg.errors import DBOSError

ShouldStop = Callable[[], bool]


def run_in_processes(serve: Callable[[ShouldStop], None], count: int) -> None:
    """Return when all have ended. If one fails, stop the others and raise DBOSError."""
    context = multiprocessing.get_context("spawn")
    # Children stop when this pipe closes, as it does if we are killed. Forwarding a signal instead
    # would look like a second one to children that Ctrl-C or systemd has reached already.
    lifeline, our_end = context.Pipe(duplex=False)
    children = [context.Process(target=run_child, args=(serve, lifeline)) for _ in range(count)]

    signals = StopSignals(before_forced_exit=kill_children)
    with our_end:
        for child in children:
            child.start()
        while not signals.received:
            statuses = [child.exitcode for child in children]
            if any(statuses) or None not in statuses:
                break
            time.sleep(POLL_SECONDS)

    join(children)


def join(children: Sequence[BaseProcess]) -> None:
    for child in children:
        child.join()
    for child in children:
        if status := child.exitcode:
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            raise DBOSError(f"worker process {child.pid} {how}")


def kill_children() -> None:
    for child in multiprocessing.active_children():
        child.kill()


def run_child(serve: Callable[[ShouldStop], None], lifeline: Connection) -> None:
    signals = StopSignals()
    with reporting_errors():
        serve(lambda: signals.received or lifeline.poll())
