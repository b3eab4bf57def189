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
    """The `__cause__` of a loaded error. Its arguments are the text, and the attributes it lost."""

    def __str__(self) -> str:
        return "\n".join(["", self.args[0], *map(_why_none, self.args[1:])])


def explain_lost_attribute(error: Exception) -> None:
    """If it comes of using an attribute that a loaded error has lost, make its message say so."""
    if type(error) in (AttributeError, TypeError) and str(error).startswith("'NoneType' object"):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            for suspect in (error.__context__, *frame.f_locals.values()):
                for name in _lost_by(suspect):
                    if name in frame.f_code.co_names:
                        error.args = (f"{error}. {_why_none(name, type(suspect).__name__)}",)
                        return


def _lost_by(error: object) -> list[str]:
    cause = error.__cause__ if issubclass(type(error), Exception) else None  # type: ignore[attr-defined]
    names = cause.args[1:] if isinstance(cause, RecordedTraceback) else ()
    return [name for name in names if getattr(error, name, None) is None]


def _why_none(name: str, owner: str = "error") -> str:
    return (
        f"{owner}.{name} is None, since a recorded error keeps only its plain attributes. Catch it "
        "in the step, and return what you need or raise an error that has it as a plain attribute."
    )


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
        typed = typed if isinstance(typed := envelope.get("attributes"), dict) else {}
        lost = [name for name in typed if typed[name] is None and not name.startswith("_")]
        # A frozen dataclass refuses plain assignment.
        object.__setattr__(error, "__cause__", RecordedTraceback(recorded, *lost))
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
    data, attributes, lost = {}, {}, _lost_by(error)
    for name, value in attributes_of(error).items():
        try:
            if name in lost:
                raise Refusal("it was lost before")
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
            cls = TimeoutError if name == "TimeoutError" else vars(errors)[name]
            if issubclass(cls, errors.DBOSError | TimeoutError):
                reported: Exception = cls(message)
                return reported
        elif cls := find_class(further, Exception):
            typed = further.get("attributes", {})
            attributes = (data or {}) | {key: unpack(typed[key], _error) for key in typed}
            return build(cls, unpack(further["args"], _error), attributes, message)

    error = PortableError(message, name, code, data)
    vars(error)[_ORIGIN] = further
    return error
