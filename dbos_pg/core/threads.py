"""Daemon threads: one stuck in a user's code must not keep the process from exiting."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from dbos_pg.core.promise import Promise

T = TypeVar("T")
logger = logging.getLogger("dbos_pg")


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"dbos_pg {name}", daemon=True)
    thread.start()
    return thread


def fulfil(promise: Promise[T], function: Callable[[], T]) -> None:
    try:
        promise.resolve(function())
    except BaseException as error:
        promise.reject(error)


class ThreadPool:
    """Grows on demand up to `size` threads. Further jobs wait their turn."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = name, size
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._is_closed = False

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            if self._is_closed:
                # Someone may be waiting on the job, which will find its own owner closed.
                start_thread(self._name, job)
                return
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._size):
                self._threads.append(start_thread(self._name, self._serve))
            self._jobs.put(job)

    def promise(self, function: Callable[[], T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        self.submit(lambda: fulfil(promise, function))
        return promise

    def close(self, timeout: float) -> None:
        with self._lock:
            self._is_closed = True
            for _ in self._threads:
                self._jobs.put(None)
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except BaseException:
                logger.exception("a job on the %s threads failed", self._name)
            del job
            with self._lock:
                self._unfinished -= 1


class Repeater:
    """A thread that calls `action` again after the seconds that it returns, or when poked."""

    def __init__(self, name: str, action: Callable[[], float | None]) -> None:
        self._name, self._action = name, action
        self._poked = threading.Event()
        self._is_stopping = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread(self._name, self._serve)

    def poke(self) -> None:
        if not self._poked.is_set():
            self._poked.set()

    def stop(self, timeout: float = 5) -> None:
        self._is_stopping = True
        self._poked.set()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _serve(self) -> None:
        while True:
            self._poked.clear()
            if self._is_stopping:
                return
            try:
                pause = self._action()
            except Exception:
                if not self._is_stopping:
                    logger.exception("the %s thread failed, and will try again", self._name)
                pause = 1
            self._poked.wait(pause)
