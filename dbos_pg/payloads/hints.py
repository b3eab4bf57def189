"""Type hints, which turn stored JSON back into objects."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache
from typing import Any, Never, NoReturn, get_args, get_origin

from pydantic_core import ValidationError

from dbos_pg.errors import SerializationError
from dbos_pg.payloads.annotations import evaluate, signature_of
from dbos_pg.payloads.numbers import rounding_doubts
from dbos_pg.payloads.reading import Reader, Reading, decode
from dbos_pg.payloads.refusal import describe, printable, spell

_UNTYPED = (Any, None, type(None), object, NoReturn, Never)
_SHOWN_PROBLEMS = 5


class Hint:
    """A type hint. It is resolved at first use, so it may name a class defined further down."""

    __slots__ = (
        "_annotation",
        "_fn",
        "_reader",
        "_resolved",
        "has_decimals",
        "has_records",
        "type",
    )

    def __init__(self, annotation: Any, fn: Callable[..., Any] | None = None) -> None:
        self._annotation, self._fn = annotation, fn
        self._resolved = self.has_records = self.has_decimals = False
        self._reader: Reader | None = None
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

    @property
    def owner(self) -> str:
        return f" of {getattr(self._fn, '__qualname__', self._fn)}" if self._fn else ""

    @property
    def is_any(self) -> bool:
        """Whether its author has asked for plain JSON data."""
        return self._annotation in (Any, "Any")

    def resolve(self) -> None:
        """Raises SerializationError if no value could be read by this hint."""
        if self._resolved:
            return
        try:
            type_ = evaluate(self._annotation, self._fn)
            if get_origin(type_) in (Awaitable, Coroutine):
                type_ = (get_args(type_) or (Any,))[-1]
            if type_ not in _UNTYPED:
                shared = Hint.of(type_) if self._fn else self
                shared._reader = self._reader = reader = shared._reader or Reader(type_)
                self.type, self.has_records = type_, reader.has_records
                self.has_decimals = reader.has_decimals
        except Exception as error:
            raise SerializationError(
                f"cannot resolve the type hint {self}{self.owner}: {describe(error)}"
            ) from error
        self._resolved = True

    def keeps(self, value: Any) -> bool:
        """Whether JSON data is already what this hint asks for."""
        self.resolve()
        return self._reader is None or type(value) is self.type

    def load(self, text: str, subject: str) -> Any:
        """Decode JSON just as pydantic does."""
        return self.read(text, subject, is_checked=False).value

    def read(self, text: str, subject: str, *, is_checked: bool = True) -> Reading:
        """Finds what a record drops or adds. `subject` is what a failure calls the value."""
        self.resolve()
        if (reader := self._reader) is None:
            return Reading(parse(text, subject))
        try:
            is_whole = is_checked and self.has_records
            reading = reader.read(text) if is_whole else Reading(reader.validate(text))
            if is_checked and self.has_decimals:
                return reading._replace(doubts=[*reading.doubts, *rounding_doubts(text)])
            return reading
        except Exception as error:
            problems = _problems(error)
            raise SerializationError(f"{subject} does not fit {self}: {problems}") from error

    def __str__(self) -> str:
        if isinstance(self._annotation, str):
            return self._annotation
        if isinstance(self._annotation, type):
            return self._annotation.__name__
        return inspect.formatannotation(self._annotation)


ANY = Hint(Any)


def parse(text: str, subject: str, loads: Callable[[str], Any] = decode) -> Any:
    try:
        return loads(text)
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
