"""A result that one thread gives, and a thread or a task waits for."""

import asyncio
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from dbos_pg.core.loops import call_on_loop

T = TypeVar("T")

# Shared, since it is held for a few instructions and promises are made by the thousand.
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Promise(Generic[T]):
    """Settled once; later attempts are ignored. Yield it to wait. Waiting never cancels it."""

    __slots__ = ("_callbacks", "error", "is_settled", "value")
    value: T

    def __init__(self) -> None:
        self.is_settled = False
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[], object]] = []

    def resolve(self, value: T) -> None:
        self._settle(value, None)

    def reject(self, error: BaseException) -> None:
        self._settle(None, error)

    def on_settled(self, callback: Callable[[], object]) -> None:
        """Call back on the settling thread, or now."""
        with _lock:
            if not self.is_settled:
                self._callbacks.append(callback)
                return
        callback()

    def within(self, seconds: float | None) -> "Pause":
        return Pause(self, seconds)

    def perform(self, timeout: float = -1) -> Any:
        if not self.is_settled:
            gate = threading.Lock()
            gate.acquire()
            self.on_settled(gate.release)
            if not gate.acquire(timeout=timeout):
                self._forget(gate.release)
        return self._outcome()

    async def perform_async(self, timeout: float = -1) -> Any:
        if not self.is_settled:
            loop = asyncio.get_running_loop()
            future = loop.create_future()
            wake = partial(_wake, future)
            callback = partial(call_on_loop, loop, wake)
            self.on_settled(callback)
            timer = loop.call_later(timeout, wake) if timeout >= 0 else None
            try:
                await future
            finally:
                if timer is not None:
                    timer.cancel()
                    self._forget(callback)
        return self._outcome()

    def _settle(self, value: Any, error: BaseException | None) -> None:
        with _lock:
            if self.is_settled:
                return
            self.value, self.error, self.is_settled = value, error, True
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def _forget(self, callback: Callable[[], object]) -> None:
        with _lock:
            if not self.is_settled:
                self._callbacks.remove(callback)

    def _outcome(self) -> T | None:
        if not self.is_settled:
            return None
        if self.error is not None:
            raise self.error
        return self.value


class Pause:
    """Waits for a promise, and gives None if the time is up first."""

    def __init__(self, promise: Promise[Any], seconds: float | None) -> None:
        self._promise = promise
        self._timeout = -1 if seconds is None else min(max(seconds, 0), 10**9)

    def perform(self) -> Any:
        return self._promise.perform(self._timeout)

    async def perform_async(self) -> Any:
        return await self._promise.perform_async(self._timeout)


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
