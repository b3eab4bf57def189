"""A workflow function, as a worker needs to know it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from dbos_pg.core.arguments import require_count, require_text, storable
from dbos_pg.errors import InvalidArgument
from dbos_pg.payloads import Arguments, Hint
from dbos_pg.payloads.schemas import arguments_schema, result_schema

# The name, the class name and the config name.
Key: TypeAlias = tuple[str, str | None, str | None]


class Definition:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        class_name: str | None,
        config_name: str | None,
        max_recovery_attempts: int,
        serialization: str | None,
    ) -> None:
        require_text(
            name=name, class_name=class_name, config_name=config_name, serialization=serialization
        )
        self.function = function
        self.name = name_of(function, name)
        self.key: Key = (self.name, class_name, config_name)
        self.package = str(getattr(function, "__module__", "")).partition(".")[0]
        self.is_async = is_async_function(function)
        self.max_recovery_attempts = require_count(
            "max_recovery_attempts", max_recovery_attempts, 0
        )
        self.serialization = serialization
        self.arguments = Arguments(function)
        self.returns = Hint.returned_by(function)

    def describe(self) -> dict[str, Any]:
        return {
            **dict(zip(("name", "class_name", "config_name"), self.key, strict=True)),
            "is_async": self.is_async,
            "max_recovery_attempts": self.max_recovery_attempts,
            "description": storable(inspect.getdoc(self.function) or "") or None,
            "arguments_schema": arguments_schema(self.function),
            "parameters": self.arguments.describe(),
            "result_schema": result_schema(self.returns),
        }


def name_of(function: Callable[..., Any], name: str | None) -> str:
    """The name that a workflow or step is recorded under. Refuses what can be neither."""
    if not callable(function):
        raise InvalidArgument(f"expected a function, not {function!r}; give a name as name=...")
    if name is None:
        name = getattr(function, "__name__", None)
    if name is None:
        raise InvalidArgument(f"{function!r} has no __name__, so it needs name=...")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument(f"{name} is a generator, whose result cannot be recorded")
    return name


def is_async_function(function: Callable[..., Any]) -> bool:
    """Looks through decorators, many of which are plain functions that pass a coroutine on."""
    return inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))
