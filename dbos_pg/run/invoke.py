"""The effect of calling a user's function."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple


class Invoke(NamedTuple):
    function: Callable[..., Any]
    args: Any
    kwargs: Any

    def perform(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def perform_async(self) -> Awaitable[Any]:
        awaitable: Awaitable[Any] = self.function(*self.args, **self.kwargs)
        return awaitable
