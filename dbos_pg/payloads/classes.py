"""Names a class, and finds it again among those that are loaded. Nothing is imported."""

import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType
from typing import Any

_MAIN = ("__main__", "__mp_main__")


def name_class(cls: type) -> dict[str, str]:
    cls = cls.__bases__[0] if is_stand_in(cls) else cls
    name = {"module": cls.__module__, "qualname": cls.__qualname__}
    if _named(name) not in (None, cls):
        # It has taken another class's name.
        name["bases"] = _bases(cls)
    if cls.__module__ in _MAIN:
        # The script that one process runs, another imports under its file's name.
        name["script"] = _short_name(cls.__module__)
    return name


def find_class(name: dict[str, Any], base: type) -> Any:
    """The loaded subclass of `base` that `name_class` gave this name, or None."""

    def fits(cls: type) -> bool:
        return "bases" not in name or name["bases"] == _bases(cls)

    if isinstance(found := _named(name), type) and issubclass(found, base) and fits(found):
        return found

    candidates = [
        cls
        for cls in _family(base)
        if cls.__qualname__ == name["qualname"]
        and not is_stand_in(cls)
        and _same_module(cls, name)
        and fits(cls)
    ]
    if len(candidates) > 1:
        # A function makes its local classes anew on each call. The caller can catch only its own.
        frame: FrameType | None = sys._getframe()
        while frame:
            if (visible := frame.f_locals.get(candidates[0].__name__)) is not None and any(
                visible is cls for cls in candidates
            ):
                return visible
            frame = frame.f_back
    return candidates[-1] if candidates else None


def is_stand_in(cls: type) -> bool:
    return "_stands_in" in vars(cls)


def _named(name: dict[str, Any]) -> Any:
    found: Any = sys.modules.get(name["module"])
    for part in name["qualname"].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _bases(cls: type) -> str:
    return ", ".join(each.__qualname__ for each in cls.__bases__)


def _family(base: type) -> Iterator[type]:
    cls: type
    for cls in type.__subclasses__(base):
        yield cls
        yield from _family(cls)


def _same_module(cls: type, name: dict[str, Any]) -> bool:
    if cls.__module__ == name["module"]:
        return True
    if name["module"] in _MAIN:
        return _short_name(cls.__module__) == name.get("script")
    return cls.__module__ in _MAIN and _short_name(cls.__module__) == _short_name(name["module"])


def _short_name(module: str) -> str:
    if module in _MAIN:
        return PurePath(getattr(sys.modules.get(module), "__file__", None) or module).stem
    return module.rpartition(".")[2]
