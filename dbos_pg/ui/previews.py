"""Stored payloads, laid out for reading. Nothing here loads a class or a pickle."""

import json
from dataclasses import dataclass

# Indenting multiplies the size of deeply nested JSON.
_MAX_GROWTH = 8


@dataclass(frozen=True)
class Preview:
    text: str
    size: int
    is_cut: bool
    headline: str | None = None
    traceback: str | None = None


def preview(stored: str | None, size: int, *, is_error: bool = False) -> Preview | None:
    if stored is None:
        return None
    if len(stored.encode()) < size:
        return Preview(stored, size, is_cut=True)
    try:
        value = json.loads(stored)
        headline = traceback = None
        if is_error and isinstance(value, dict):
            headline = ": ".join(str(value[key]) for key in ("name", "message") if value.get(key))
            traceback = str(value.pop("traceback", None) or "")
        text = json.dumps(value, indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        return Preview(stored, size, is_cut=False)
    return Preview(
        stored if len(text) > _MAX_GROWTH * size else text, size, False, headline, traceback
    )
