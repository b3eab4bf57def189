"""What tells one call from another: its line of source, and the values that it was given."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import linecache
import os
import sys
import uuid
from collections.abc import Container, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from pydantic import BaseModel

_PACKAGE = sys._getframe().f_code.co_filename.removesuffix(f"run{os.sep}fingerprints.py")
_NAMES = (str, bytes, int, Decimal, uuid.UUID, enum.Enum, PurePath)
_SCALARS = (*_NAMES, float, date, time, timedelta)
_SITE_FRAMES = 4
_DEEPEST_ARGUMENT = 6
# An argument this close to the present is taken for the time of the call, which tells nothing.
_CLOCK_SLACK = timedelta(minutes=10)


class Site(NamedTuple):
    """Where the body made a call: the nearest frames, each with its instruction."""

    frames: list[tuple[CodeType, int]]
    after_failure: bool

    @classmethod
    def of_caller(cls, near: FrameType, has_failed: bool) -> "Site":
        """`has_failed` says whether the body has been given a call's error."""
        frame: FrameType | None = _outside_package(near)
        frames: list[tuple[CodeType, int]] = []
        while frame is not None and len(frames) < _SITE_FRAMES:
            if (code := frame.f_code).co_filename.startswith(_PACKAGE):
                break
            frames.append((code, frame.f_lasti))
            frame = frame.f_back
        return cls(frames, has_failed or sys.exception() is not None)


class Fingerprint(NamedTuple):
    """The first four are digests."""

    line: str
    # The functions around the line.
    code: str
    # All that the call could see, with closures and the attributes of objects.
    values: str
    # Only the data among them, without the errors, clients and fresh ids that a retry changes.
    data: str
    after_failure: bool
    # True if a rewind began here, so that the call follows only from what was kept.
    is_at_cut: bool = False

    @classmethod
    def of(cls, site: Site, arguments: object, drawn_ids: Container[str]) -> "Fingerprint":
        return cls(
            _digest(_line_at(*each) for each in site.frames),
            _digest(_source_of(code) for code, _ in site.frames),
            _digest(_values_in(arguments, _DEEPEST_ARGUMENT)),
            _digest(_data_in(arguments, _DEEPEST_ARGUMENT, drawn_ids)),
            site.after_failure,
        )


def callers_variables() -> list[object]:
    """What stands for arguments when the body asks. Lists may be long, and grow as a loop turns."""
    return [
        value
        for value in _outside_package(sys._getframe(1)).f_locals.values()
        if not isinstance(value, list | set) and not (isinstance(value, dict) and len(value) > 50)
    ]


def _outside_package(frame: FrameType) -> FrameType:
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=4096)
def _line_at(code: CodeType, instruction: int) -> str:
    """Names a line by its text, which outlasts edits around it."""
    line = next((n for start, end, n in code.co_lines() if start <= instruction < end), None) or 0
    texts = _lines_of(code, line) or [""]
    return f"{code.co_qualname} {texts.count(texts[-1])} {texts[-1]}"


@functools.lru_cache(maxsize=4096)
def _source_of(code: CodeType) -> str:
    return _digest(_lines_of(code, max(line or 0 for _, _, line in code.co_lines())))


def _lines_of(code: CodeType, last: int) -> list[str]:
    numbers = range(code.co_firstlineno, last + 1)
    return [linecache.getline(code.co_filename, number).strip() for number in numbers]


def _values_in(value: Any, depth: int) -> Iterator[str]:
    """Leaves out what differs between processes, such as addresses."""
    yield type(value).__name__
    if isinstance(value, _SCALARS):
        yield _spelled(value)
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(_values_in(each, depth - 1)) for each in list(value))
    elif depth > 0:
        for part in _contents_of(value) or _insides_of(value):
            yield from _values_in(part, depth - 1)


def _data_in(value: Any, depth: int, drawn_ids: Container[str]) -> Iterator[str]:
    if isinstance(value, _SCALARS):
        if not (isinstance(value, str | uuid.UUID) and str(value) in drawn_ids):
            yield _spelled(value)
    elif isinstance(value, set | frozenset):
        yield from _values_in(value, depth)
    elif depth > 0:
        for part in _contents_of(value):
            yield from _data_in(part, depth - 1, drawn_ids)


def _spelled(scalar: Any) -> str:
    if _is_clock_reading(scalar):
        return ""
    return hex(scalar) if type(scalar) is int else repr(scalar)


def _is_clock_reading(value: Any) -> bool:
    if not isinstance(value, datetime) and type(value) not in (int, float):
        return False
    now = datetime.now(UTC)
    if isinstance(value, datetime):
        # A naive one may be of any zone.
        slack = _CLOCK_SLACK if value.tzinfo else timedelta(hours=15)
        distance = abs(value.replace(tzinfo=value.tzinfo or UTC) - now)
        return value.microsecond > 0 and distance < slack
    earliest, latest = (now - _CLOCK_SLACK).timestamp(), now.timestamp() + 1
    return any(earliest * unit < value < latest * unit for unit in (1, 10**3, 10**9))


def _contents_of(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return [part for pair in list(value.items()) for part in pair]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__]
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(vars(value).values()) if isinstance(value, BaseModel) else []


def _insides_of(value: Any) -> list[Any]:
    if type(value) is FunctionType:
        return [value.__defaults__, *map(_cell_value, value.__closure__ or ())]
    # It may be a client, whose deeper parts change from run to run.
    return [a for a in list(getattr(value, "__dict__", {}).values()) if isinstance(a, _NAMES)]


def _cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]
