"""Sync and async, written once.

An operation is a generator that yields effects and receives their results. One driver blocks on
each effect, and the other awaits it.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Effect(Protocol):
    def perform(self) -> Any: ...

    def perform_async(self) -> Awaitable[Any]: ...


Operation: TypeAlias = Generator[Effect, Any, T]


def just(effect: Effect) -> Operation[Any]:
    return (yield effect)


def done(value: T) -> Operation[T]:
    yield from ()
    return value


def mapped(operation: Operation[T], convert: Callable[[T], U]) -> Operation[U]:
    """Lets a builder do its own work at once, which a generator function would put off."""
    return convert((yield from operation))


def drive(operation: Operation[T]) -> T:
    resume: Any = operation.send
    result: Any = None
    while True:
        try:
            effect = resume(result)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, result = operation.send, effect.perform()
        except BaseException as error:
            resume, result = operation.throw, error


async def drive_async(operation: Operation[T]) -> T:
    resume: Any = operation.send
    result: Any = None
    while True:
        try:
            effect = resume(result)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, result = operation.send, await effect.perform_async()
        except BaseException as error:
            resume, result = operation.throw, error
