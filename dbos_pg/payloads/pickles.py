"""`py_pickle`, as the official Python SDK writes it. Loading one runs code."""

import pickle
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from dbos_pg.errors import SerializationError
from dbos_pg.payloads.envelopes import dump_error, load_error
from dbos_pg.payloads.refusal import describe
from dbos_pg.payloads.serializers import SerializerFormat, flaw_in

PICKLE = "py_pickle"

# An error's envelope follows its pickle, where other readers ignore it. It keeps the traceback,
# and serves when the pickle is a substitute or its class cannot be imported. JSON has no NUL.
_ENVELOPE = b"\0envelope:"
_FAITHFUL, _SUBSTITUTE = b"=", b"~"


class _Pickler:
    name = PICKLE

    def serialize(self, value: Any) -> str:
        return b64encode(pickle.dumps(value, protocol=5)).decode()

    def deserialize(self, text: str) -> Any:
        return pickle.loads(b64decode(text))


class PickleFormat(SerializerFormat):
    def __init__(self, is_strict: bool) -> None:
        super().__init__(PICKLE, _Pickler(), is_strict)

    def dump_error(self, error: Exception) -> str:
        pickled, kind = _faithful_pickle(error), _FAITHFUL
        if pickled is None:
            pickled, kind = pickle.dumps(Exception(describe(error))), _SUBSTITUTE
        text = b64encode(pickled + _ENVELOPE + kind + dump_error(error).encode()).decode()
        if flaw := flaw_in(text):
            return self.dump_error(
                SerializationError(f"cannot store error: {flaw} (the error was {describe(error)})")
            )
        return text

    def load_error(self, text: str | None) -> Exception:
        with suppress(ValueError):
            pickled, separator, trailer = b64decode(text or "").rpartition(_ENVELOPE)
            if separator:
                return _rebuild(pickled, trailer[:1], load_error(trailer[1:].decode()))
        return super().load_error(text)


def _faithful_pickle(error: Exception) -> bytes | None:
    """Unpickling calls the constructor with `args`, which many classes refuse or misread."""
    with suppress(Exception):
        pickled = pickle.dumps(error, protocol=5)
        if _likeness(pickle.loads(pickled)) == _likeness(error):
            return pickled
    return None


def _likeness(error: Exception) -> tuple[Any, ...]:
    slots = [repr(getattr(error, name, None)) for name in getattr(error, "__slots__", ())]
    return type(error), str(error), repr(error.args), vars(error).keys(), slots


def _rebuild(pickled: bytes, kind: bytes, from_envelope: Exception) -> Exception:
    if kind == _FAITHFUL:
        with suppress(Exception):
            error: Exception = pickle.loads(pickled)
            object.__setattr__(error, "__cause__", from_envelope.__cause__)
            return error
    return from_envelope
