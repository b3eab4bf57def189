"""A function's annotations, evaluated one at a time so that a bad one spoils no other."""

import inspect
import sys
import typing
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = inspect.signature


def evaluate(annotation: Any, fn: Any) -> Any:
    """Replace the strings in an annotation of `fn` with what they name."""
    if annotation is inspect.Signature.empty:
        return Any
    if type(annotation) is type:
        return annotation
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, *_namespaces(fn), include_extras=True)["hint"]


def _namespaces(fn: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if fn is None:
        return {}, {}
    fn = inspect.unwrap(fn) if not inspect.ismethod(fn) else fn
    if isinstance(fn, partial):
        return _namespaces(fn.func)
    if inspect.ismethod(fn):
        module_names, local_names = _namespaces(fn.__func__)
        owner = fn.__self__ if isinstance(fn.__self__, type) else type(fn.__self__)
        nested = {name: item for name, item in vars(owner).items() if isinstance(item, type)}
        return module_names, {owner.__name__: owner} | nested | local_names
    if not inspect.isfunction(fn):
        return _namespaces(fn.__call__ if inspect.ismethod(fn.__call__) else None)

    local_names = {item.__name__: item for item in getattr(fn, "__type_params__", ())}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            local_names[name] = cell.cell_contents
    return fn.__globals__, local_names
