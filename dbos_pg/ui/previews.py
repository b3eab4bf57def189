"""Stored payloads, laid out for reading. Nothing here loads a class or a pickle."""

import json
from dataclasses import dataclass, replace

from dbos_pg.ui.store import Row

# Indenting multiplies the size of deeply nested JSON.
_MAX_GROWTH = 8


@dataclass(frozen=True)
class Preview:
    text: str
    size: int
    is_cut: bool
    headline: str | None = None
    traceback: str | None = None


def preview(stored: str | None, size: int) -> Preview | None:
    if stored is None:
        return None
    if len(stored.encode()) < size:
        return Preview(stored, size, is_cut=True)
    try:
        text = json.dumps(json.loads(stored, parse_float=_same_float), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):
        text = stored
    return Preview(stored if len(text) > _MAX_GROWTH * size else text, size, is_cut=False)


def _same_float(text: str) -> float:
    """An amount must not be rounded for the sake of indenting it."""
    if repr(number := float(text)) != text:
        raise ValueError(text)
    return number


def headline(stored: str | None) -> str | None:
    """None unless the text is a whole error in JSON."""
    try:
        error = json.loads(stored or "")
    except (ValueError, RecursionError):
        return None
    if not isinstance(error, dict):
        return None
    return ": ".join(str(error[key]) for key in ("name", "message") if error.get(key))


def error_preview(stored: str | None, size: int, parts: Row) -> Preview | None:
    """`parts` has the headline and the traceback, which SQL takes from the whole error."""
    shown = preview(stored, size)
    return shown and replace(shown, headline=parts.headline, traceback=parts.traceback)


def outcome_preview(row: Row) -> Preview | None:
    return error_preview(row.error, row.error_bytes, row) or preview(row.output, row.output_bytes)
