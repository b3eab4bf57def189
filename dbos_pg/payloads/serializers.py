"""Formats that a serializer defines. Hints play no part in them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from dbos_pg.errors import PortableError, SerializationError
from dbos_pg.payloads.arguments import Arguments
from dbos_pg.payloads.envelopes import dump_error, load_error
from dbos_pg.payloads.hints import ANY, Hint
from dbos_pg.payloads.portable import PORTABLE, Format
from dbos_pg.payloads.reading import Reading
from dbos_pg.payloads.refusal import describe
from dbos_pg.payloads.writing import MAX_BYTES


class Serializer(Protocol):
    """Turns values into text and back. `name` is stored with each payload that it writes."""

    @property
    def name(self) -> str:
        """The format's tag, by which a reader finds the serializer for a stored payload."""

    def serialize(self, value: Any, /) -> str:
        """The value as text, with no NUL character and of at most 64 MiB."""

    def deserialize(self, text: str, /) -> Any:
        """The value that `serialize` made this text from."""


class SerializerFormat(Format):
    def __init__(self, tag: str, serializer: Serializer, is_strict: bool) -> None:
        super().__init__(is_strict)
        self.tag, self._serializer = tag, serializer

    def dump(self, value: Any) -> str:
        return self._serialize(value, "value")

    def read(self, text: str | None, hint: Hint, subject: str) -> Reading:
        return Reading(self._read(text, "the value"))

    def round_trip(self, value: Any, hint: Hint = ANY) -> tuple[str, Any]:
        text = self.dump(value)
        return text, self.load(text)

    def dump_input(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], arguments: Arguments | None = None
    ) -> str:
        return self._serialize({"args": tuple(args), "kwargs": dict(kwargs)}, "the arguments")

    def read_input(self, text: str | None, arguments: Arguments, subject: str) -> Reading:
        match self._read(text, "the input"):
            case None:
                return Reading(arguments.fit((), {}))
            case {"args": [*args], "kwargs": dict() as kwargs}:
                return Reading(arguments.fit(args, kwargs))
            case {"portable_json": str(portable)}:
                call, completed, _ = super().read_input(portable, arguments, subject)
                return Reading(call, completed and self.take_over_input(completed, call))
        raise SerializationError(f"a {self.tag} input must be a dict of args and kwargs")

    def take_over_input(self, portable: str | None, call: Any) -> str:
        """An input that came as portable JSON. It stays JSON inside if it needs its type hints."""
        with suppress(Exception):
            text = self.dump_input(*call)
            stored = self._read(text, "the input")
            # By repr, since an enum may equal its value.
            if repr((tuple(stored["args"]), stored["kwargs"])) == repr(call):
                return text
        return self._serialize({PORTABLE: portable or "null"}, "the arguments")

    def dump_error(self, error: Exception) -> str:
        # The envelope goes through the serializer too, which may be there to encrypt it.
        try:
            return self._serialize(json.loads(dump_error(error)), f"the {type(error).__name__}")
        except SerializationError as refusal:
            # Stored in the clear, so without the traceback, which quotes the error.
            return dump_error(SerializationError(str(refusal)))

    def load_error(self, text: str | None) -> Exception:
        # What `dump_error` stored in the clear.
        if isinstance(plain := load_error(text), SerializationError) or text is None:
            return plain
        try:
            stored = self._read(text, "the error")
        except SerializationError as unreadable:
            return unreadable
        if isinstance(stored, Exception):
            return stored
        with suppress(Exception):
            return load_error(stored if isinstance(stored, str) else json.dumps(stored))
        return PortableError(f"the stored error is a {type(stored).__name__}")

    def _serialize(self, value: Any, subject: str) -> str:
        refused = f"cannot store {subject} as {self.tag}"
        try:
            text = self._serializer.serialize(value)
        except Exception as error:
            raise SerializationError(f"{refused}: {describe(error)}") from error
        if flaw := flaw_in(text):
            raise SerializationError(f"{refused}: {flaw}")
        return text

    def _read(self, text: str | None, subject: str) -> Any:
        try:
            return None if text is None else self._serializer.deserialize(text)
        except Exception as error:
            raise SerializationError(
                f"cannot read {subject} as {self.tag}: {describe(error)}"
            ) from error


def flaw_in(text: object) -> str | None:
    """Why this cannot be stored as a payload, if it cannot."""
    if not isinstance(text, str):
        return f"the serializer gave {type(text).__name__}, not str"
    if "\0" in text:
        return "the serializer gave a NUL character, which Postgres cannot store"
    try:
        if len(text) > MAX_BYTES or len(text.encode()) > MAX_BYTES:
            return "the payload is too large; the limit is 64 MiB"
    except UnicodeEncodeError:
        return "the serializer gave a lone surrogate"
    return None
