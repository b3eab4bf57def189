"""Type hints, which turn stored JSON back into objects."""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache
from typing import Any, Never, NoReturn, get_args, get_origin

from pydantic_core import SchemaValidator, ValidationError

from dbos_pg.errors import SerializationError
from dbos_pg.payloads.annotations import evaluate, signature_of
from dbos_pg.payloads.refusal import describe, printable, spell
from dbos_pg.payloads.validators import validator_for

_UNTYPED = (Any, None, type(None), object, NoReturn, Never)
_SHOWN_PROBLEMS = 5


class Hint:
    """A type hint. It is resolved at first use, so it may name a class defined further down."""

    __slots__ = ("_annotation", "_fn", "_resolved", "_validator", "type")

    def __init__(self, annotation: Any, fn: Callable[..., Any] | None = None) -> None:
        self._annotation = annotation
        self._fn = fn
        self._resolved = False
        self._validator: SchemaValidator | None = None
        self.type: Any = Any

    @staticmethod
    def of(type_: Any) -> "Hint":
        """The hint for a type. None and Any mean untyped."""
        if type_ is None or type_ is Any:
            return ANY
        try:
            # `A | B` equals `B | A`, yet reads differently: the spelling is part of the key.
            return _shared(type_, "" if isinstance(type_, type) else repr(type_))
        except TypeError:  # Annotated may carry something unhashable.
            return Hint(type_)

    @staticmethod
    def returned_by(fn: Callable[..., Any]) -> "Hint":
        """The hint for a function's result. `-> None` and no annotation mean untyped."""
        try:
            return Hint(signature_of(fn).return_annotation, fn)
        except ValueError:  # Some builtins have no signature.
            return ANY

    def resolve(self) -> None:
        """Raises SerializationError if no value could be read by this hint."""
        if self._resolved:
            return
        try:
            type_ = evaluate(self._annotation, self._fn)
            if get_origin(type_) in (Awaitable, Coroutine):
                type_ = (get_args(type_) or (Any,))[-1]
            if type_ in _UNTYPED:
                type_ = Any
            elif self._fn is None:
                self._validator = validator_for(type_)
            else:
                shared = Hint.of(type_)
                shared.resolve()
                self._validator = shared._validator
        except Exception as error:
            owner = f" of {getattr(self._fn, '__qualname__', self._fn)}" if self._fn else ""
            cause = error.__cause__ if isinstance(error, SerializationError) else error
            raise SerializationError(
                f"cannot resolve the type hint {self}{owner}: {describe(cause or error)}"
            ) from cause
        self.type = type_
        self._resolved = True

    def keeps(self, value: Any) -> bool:
        """Whether JSON data is already what this hint asks for."""
        if not self._resolved:
            self.resolve()
        return self._validator is None or type(value) is self.type

    def read(self, text: str, subject: str) -> Any:
        """Decode JSON. `subject` is what a failure calls the value."""
        if not self._resolved:
            self.resolve()
        if self._validator is None:
            return parse(text, subject)
        try:
            return self._validator.validate_json(text)
        except Exception as error:
            raise SerializationError(
                f"{subject} does not fit {self}: {_problems(error)}"
            ) from error

    def __str__(self) -> str:
        if isinstance(self._annotation, str):
            return self._annotation
        if isinstance(self._annotation, type):
            return self._annotation.__name__
        return inspect.formatannotation(self._annotation)


ANY = Hint(Any)


def parse(text: str, subject: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SerializationError(f"{subject} is not readable JSON: {error}") from None


@lru_cache(maxsize=4096)
def _shared(type_: Any, spelling: str) -> Hint:
    return Hint(type_)


def _problems(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return describe(error)
    problems = []
    for problem in error.errors(include_url=False)[:_SHOWN_PROBLEMS]:
        place = f"{spell(problem['loc']).removeprefix('.')}: " if problem["loc"] else ""
        problems.append(place + problem["msg"])
    if error.error_count() > _SHOWN_PROBLEMS:
        problems.append(f"and {error.error_count() - _SHOWN_PROBLEMS} more")
    return printable("; ".join(problems))
