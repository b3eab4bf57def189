"""Notices a step that changes the run's `deps`, which a replay would find unchanged."""

import dataclasses
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pydantic import BaseModel

logger = logging.getLogger("dbos_pg")

# Nearest the root first, so that a large table in `deps` does not slow every step.
_MOST_VALUES = 1000
_SCALARS = (str, bytes, int, float)

_Path = tuple[str, ...]


@contextmanager
def watched(step_name: str, deps: object) -> Iterator[None]:
    """It only warns, since the body may rightly have made the change meanwhile."""
    before = _snapshot(deps)
    try:
        yield
    finally:
        after = _snapshot(deps)
        for path, (value, size) in before.items():
            now, size_now = after.get(path, (value, size))
            if size_now != size or not _is_same(now, value):
                logger.warning(
                    "step %r changed %s, which a replay does not do again. Put what the run needs "
                    "in the tool's result, or give a cache a name that starts with _",
                    step_name,
                    "".join(path),
                )
                break


def _snapshot(deps: object) -> dict[_Path, tuple[object, int]]:
    """Each value in the plain data, with its length. Clients and the like are not entered."""
    found: dict[_Path, tuple[object, int]] = {}
    waiting: deque[tuple[_Path, object]] = deque([(("deps",), deps)])
    while waiting:
        path, value = waiting.popleft()
        found[path] = value, len(value) if isinstance(value, dict | list | set | deque) else 0
        room = _MOST_VALUES - len(found) - len(waiting)
        waiting.extend(((*path, key), part) for key, part in _parts_of(value, room))
    return found


def _parts_of(value: Any, most: int) -> list[tuple[str, object]]:
    names: Iterable[str] = ()
    # Copied in one call, since a tool on another thread may be changing it.
    if isinstance(value, dict):
        return [(f"[{key!r}]", part) for key, part in list(islice(value.items(), most))]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", part) for index, part in enumerate(value[:most])]
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
    elif isinstance(value, BaseModel):
        names = type(value).model_fields
    public = [name for name in names if not name.startswith("_")]
    return [(f".{name}", getattr(value, name, None)) for name in public[:most]]


def _is_same(one: object, other: object) -> bool:
    return one is other or (isinstance(one, _SCALARS) and one == other)
