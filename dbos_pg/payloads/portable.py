"""Portable JSON, the format that every SDK reads."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from dbos_pg.errors import SerializationError
from dbos_pg.payloads.arguments import Arguments
from dbos_pg.payloads.data_loss import refuse_losses
from dbos_pg.payloads.envelopes import dump_error, load_error
from dbos_pg.payloads.hints import ANY, Hint
from dbos_pg.payloads.reading import Reading
from dbos_pg.payloads.refusal import Refusal, printable
from dbos_pg.payloads.writing import write

logger = logging.getLogger("dbos_pg")

PORTABLE = "portable_json"

_IMMUTABLE = frozenset({type(None), bool, int, float, str})
_PARTS = {"positionalArgs": "args", "namedArgs": "kwargs"}


class Format:
    """Portable JSON. Whatever cannot be stored or read raises SerializationError."""

    tag = PORTABLE

    def __init__(self, is_strict: bool = False) -> None:
        self._is_strict = is_strict
        self.warn_once: Callable[[str], None] = lru_cache(1024)(partial(logger.warning, "%s"))

    def dump(self, value: Any) -> str:
        try:
            return write(value, 0, self._check_private)
        except Refusal as refusal:
            raise refusal.error("value") from refusal.__cause__

    def read(self, text: str | None, hint: Hint, subject: str) -> Reading:
        """For a reader that stores the completed text. Warnings call the value `subject`."""
        return self._heeded(hint.read("null" if text is None else text, "the value"), subject)

    def load(self, text: str | None, hint: Hint = ANY, subject: str = "the value") -> Any:
        value, completed, _ = self.read(text, hint, subject)
        if completed is not None and completed != self.read(text, hint, subject).completed:
            self._doubt(f"{subject} lacks a field of {hint}, whose default differs at each read")
        return value

    def round_trip(self, value: Any, hint: Hint = ANY) -> tuple[str, Any]:
        """The text to store, and the value that a replay would see."""
        text = self.dump(value)
        if type(value) in _IMMUTABLE and hint.keeps(value):
            return text, value
        reading = hint.read(text, "the value")
        if hint.has_records or value != reading.value:
            self._compare(value, reading.value, hint, "value", "the result")
        if reading.doubts:
            self._heeded(reading, f"the result{hint.owner}")
        return reading.completed or text, reading.value

    def dump_input(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], arguments: Arguments | None = None
    ) -> str:
        """With `arguments`, also refuses what their hints would silently drop."""
        try:
            text = write({"positionalArgs": args, "namedArgs": kwargs}, 2, self._check_private)
        except Refusal as refusal:
            part = _PARTS[str(refusal.path.pop(0))] if refusal.path else "the arguments"
            raise refusal.error(part) from refusal.__cause__
        if arguments is None or not (args or kwargs):
            return text
        try:
            reading = arguments.read(text)
        except SerializationError:
            return text  # The run reports this, as it does for callers that have no hints.
        for name, hint, value, rebuilt in arguments.pair((args, kwargs), reading.value):
            if hint.has_records or value != rebuilt:
                self._compare(value, rebuilt, hint, f"argument {name}", f"argument {name}")
        # The run completes it. Here, a start that a retry repeats would look like another.
        return text

    def read_input(self, text: str | None, arguments: Arguments, subject: str) -> Reading:
        return self._heeded(arguments.read(text), subject)

    def load_input(self, text: str | None, arguments: Arguments) -> Any:
        return self.read_input(text, arguments, "the input").value

    def dump_error(self, error: Exception) -> str:
        """Never raises: an error that cannot be encoded is stored as a SerializationError."""
        return dump_error(error)

    def load_error(self, text: str | None) -> Exception:
        """Never raises, and imports nothing."""
        return load_error(text)

    def _check_private(self, model: Any) -> None:
        if lost := ", ".join(_lost_private_attributes(model)):
            self._doubt(f"{type(model).__name__} loses {lost}: private attributes are not stored")

    def _compare(self, value: Any, rebuilt: Any, hint: Hint, subject: str, role: str) -> None:
        def on_untyped(kind: type, becomes: type) -> None:
            if hint.owner and not hint.is_any:
                self.warn_once(
                    f"a {kind.__name__} in {role}{hint.owner} comes back as a {becomes.__name__}: "
                    f"to keep it, add a type hint that names {kind.__name__}"
                )

        try:
            refuse_losses(value, rebuilt, on_untyped)
        except Refusal as refusal:
            if hint.type is not Any:
                raise refusal.error(subject) from None

    def _heeded(self, reading: Reading, subject: str) -> Reading:
        if reading.doubts:
            self._doubt(f"{subject}: {'; '.join(reading.doubts[:5])}")
        return reading

    def _doubt(self, message: str) -> None:
        if self._is_strict:
            raise SerializationError(f"{printable(message)} (strict=True refuses this)")
        self.warn_once(printable(message))


def _lost_private_attributes(model: Any) -> list[str]:
    """Those that reading the model does not set again. One lock or client is as good as another."""
    kept: dict[str, Any] = {}
    with suppress(Refusal, SerializationError):
        kept = Hint.of(type(model)).read(write(model), "").value.__pydantic_private__ or {}
    lost = []
    for name, value in model.__pydantic_private__.items():
        with suppress(Exception):
            kind, again = type(value), kept.get(name)
            has_equality = any("__eq__" in vars(base) for base in kind.__mro__[:-1])
            if type(again) is kind and (not has_equality or again == value):
                continue
        lost.append(name)
    return lost
