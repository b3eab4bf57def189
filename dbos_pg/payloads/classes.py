"""Names a class, and finds it again among those that are loaded. Nothing is imported."""

import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType
from typing import Any

_MAIN = ("__main__", "__mp_main__")


def name_class(cls: type) -> dict[str, str]:
    name = {"module": cls.__module__, "qualname": cls.__qualname__}
    if cls.__module__ in _MAIN:
        # The script that one process runs, another imports under its file's name.
        name["script"] = _short_name(cls.__module__)
    return name


def find_class(name: dict[str, Any], base: type) -> Any:
    """The loaded subclass of `base` that `name_class` gave this name, or None."""
    module, qualname = name["module"], name["qualname"]
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, base):
        return found

    candidates = [
        cls
        for cls in _family(base)
        if cls.__qualname__ == qualname and not is_stand_in(cls) and _same_module(cls, name)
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
