"""Why a value was refused, and where in it."""

from collections.abc import Iterable

from dbos_pg.errors import SerializationError

_SHOWN_STEPS = 12


class Refusal(Exception):
    """Raised deep in a value. It collects the path on its way out, so success pays nothing."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[object] = []

    def under(self, step: object) -> "Refusal":
        self.path.insert(0, step)
        return self

    def error(self, subject: str) -> SerializationError:
        return SerializationError(f"cannot store {subject}{spell(self.path)}: {self.reason}")


def spell(path: Iterable[object]) -> str:
    """A path as it is written after a name: `.lines[2].price`."""
    steps = [
        f".{step:.60}" if type(step) is str and step.isidentifier() else f"[{step!r:.60}]"
        for step in path
    ]
    return "".join(steps[:_SHOWN_STEPS]) + ("..." if len(steps) > _SHOWN_STEPS else "")


def printable(text: str, limit: int = 2000) -> str:
    """Text for people, of bounded length, that any database or log accepts."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def describe(error: BaseException) -> str:
    """An error's class and text, even when its `__str__` is broken."""
    try:
        return printable(f"{type(error).__name__}: {error}")
    except Exception:
        return type(error).__name__
