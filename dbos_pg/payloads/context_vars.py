"""The `ContextVar`s that travel with a workflow."""

import json
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

from dbos_pg.core.arguments import plain_object
from dbos_pg.errors import InvalidArgument, SerializationError
from dbos_pg.payloads.hints import ANY, Hint
from dbos_pg.payloads.portable import Format

# A mapping gives each one's type.
ContextVars: TypeAlias = Iterable[ContextVar[Any]] | Mapping[ContextVar[Any], Any]

_UNSET = object()


class TravellingVars:
    def __init__(self, given: ContextVars, format: Format) -> None:
        if not isinstance(given, Iterable) or isinstance(given, str):
            raise InvalidArgument(f"context_vars must be a list of ContextVars, not {given!r}")
        self._format = format
        self._by_name: dict[str, tuple[ContextVar[Any], Hint]] = {}
        for variable in given:
            if not isinstance(variable, ContextVar):
                raise InvalidArgument(f"context_vars takes ContextVars, not {variable!r}")
            hint = Hint.of(given[variable]) if isinstance(given, Mapping) else ANY
            if self._by_name.setdefault(variable.name, (variable, hint))[0] is not variable:
                raise InvalidArgument(f"two context_vars are named {variable.name!r}")

    def __len__(self) -> int:
        return len(self._by_name)

    def capture(self) -> dict[str, Any]:
        """The JSON values of those that are set here."""
        values = {}
        for name, (variable, hint) in self._by_name.items():
            if (value := variable.get(_UNSET)) is not _UNSET:
                values[name] = self._encode(name, value, hint)
        return plain_object("context", values) if values else values

    def restore(self, stored: str) -> None:
        """Set them in the current context, which must be the run's own."""
        for name, value in json.loads(stored).items():
            if name not in self._by_name:
                self._format.warn_once(
                    f"a workflow's context has {name!r}, which is none of this app's context_vars"
                )
                continue
            variable, hint = self._by_name[name]
            try:
                variable.set(self._format.load(json.dumps(value), hint, f"the context's {name}"))
            except SerializationError as error:
                raise SerializationError(f"context variable {name!r}: {error}") from error

    def _encode(self, name: str, value: Any, hint: Hint) -> Any:
        try:
            text = self._format.dump(value)
            is_kept = self._format.load(text, hint) == value
        except SerializationError as error:
            raise SerializationError(f"context variable {name!r}: {error}") from error
        if not is_kept:
            raise SerializationError(
                f"context variable {name!r} would not come back as it is: give its type, as in "
                f"context_vars={{{name}: {type(value).__name__}}}"
            )
        return json.loads(text)
