"""Errors to their stored envelopes, and back."""

import json
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from dbos_pg import errors
from dbos_pg.errors import PortableError, SerializationError
from dbos_pg.payloads.classes import find_class, name_class
from dbos_pg.payloads.exceptions import arguments_of, attributes_of, build
from dbos_pg.payloads.refusal import Refusal, describe, printable
from dbos_pg.payloads.tagged import pack, shown, unpack
from dbos_pg.payloads.writing import MAX_LEVELS, write

_TRACEBACK_LIMIT = 32_000
_ORIGIN = "_envelope"


class RecordedTraceback(Exception):
    """The `__cause__` of a loaded error, which shows where it was first raised."""

    def __str__(self) -> str:
        return f"\n{self.args[0]}"


def dump_error(error: Exception) -> str:
    try:
        return write(_envelope(error, MAX_LEVELS - 8, ()) | {"traceback": _traceback(error)})
    except Refusal as refusal:
        cause = str(refusal.error("error"))
    except Exception as failure:
        cause = f"cannot store error: {describe(failure)}"
    substitute = SerializationError(f"{printable(cause)} (the error was {describe(error)})")
    return write(_envelope(substitute, MAX_LEVELS, ()) | {"traceback": _traceback(error)})


def load_error(text: str | None) -> Exception:
    if text is None:
        return PortableError("no error was recorded")
    try:
        envelope = json.loads(text)
    except (ValueError, RecursionError):
        return PortableError(text)
    if not isinstance(envelope, dict) or not any(
        isinstance(envelope.get(key), str) for key in ("name", "message")
    ):
        return PortableError(text)
    error = _error(envelope)
    if isinstance(recorded := envelope.get("traceback"), str):
        # A frozen dataclass refuses plain assignment.
        object.__setattr__(error, "__cause__", RecordedTraceback(recorded))
    return error


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("dbos_pg.")


def _traceback(error: Exception) -> str | None:
    if isinstance(error.__cause__, RecordedTraceback):
        return printable(error.__cause__.args[0], 2 * _TRACEBACK_LIMIT)
    try:
        frames = error.__traceback__
        while frames is not None and _is_ours(frames.tb_frame):
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
        return printable("".join(lines), _TRACEBACK_LIMIT)
    except Exception:
        return None


def _envelope(error: Exception, levels: int, outer: tuple[int, ...]) -> dict[str, Any]:
    if id(error) in outer:
        raise Refusal("it contains itself")
    if type(error) is PortableError:
        # The further keys are passed on, since the next reader may have the class.
        fields = {"name": error.name, "message": str(error), "code": error.code, "data": error.data}
        return {**fields, **vars(error).get(_ORIGIN, {})}

    def packed(value: Any) -> Any:
        return pack(
            value, levels - 2, lambda inner, left: _envelope(inner, left, (*outer, id(error)))
        )

    args = []
    for value in arguments_of(error):
        try:
            args.append(packed(value))
        except Refusal:
            args.append(shown(value))

    # `data` is for every reader. `attributes` has what JSON alone would not bring back.
    data, attributes = {}, {}
    for name, value in attributes_of(error).items():
        try:
            attributes[name] = packed(value)
            if not name.startswith("_"):
                text = write(value)
                data[name] = json.loads(text)
                if repr(data[name]) == repr(value):
                    del attributes[name]
        except Refusal:
            attributes.setdefault(name, None)

    return {
        "name": type(error).__name__,
        "message": str(error),
        "code": _code(error),
        "data": data or None,
        **name_class(type(error)),
        "args": args,
        **({"attributes": attributes} if attributes else {}),
    }


def _code(error: Exception) -> Any:
    with suppress(Exception):
        code = json.loads(write(getattr(error, "code", None)))
        if isinstance(code, (str, int, float)):
            return code
    return None


def _error(envelope: dict[str, Any]) -> Exception:
    further = dict(envelope)
    name, message = further.pop("name", None), further.pop("message", None)
    code, data = further.pop("code", None), further.pop("data", None)
    name = name if isinstance(name, str) else "PortableError"
    message = "" if message is None else str(message)

    # Whatever goes wrong with the further keys, the first four still make an error.
    with suppress(Exception):
        if further.get("engine") is True:
            cls = vars(errors)[name]
            if issubclass(cls, errors.DBOSError):
                reported: Exception = cls(message)
                return reported
        elif cls := find_class(further, Exception):
            typed = further.get("attributes", {})
            attributes = (data or {}) | {key: unpack(typed[key], _error) for key in typed}
            return build(cls, unpack(further["args"], _error), attributes, message)

    error = PortableError(message, name, code, data)
    vars(error)[_ORIGIN] = further
    return error
