"""The project's `DBOS` setting."""

import inspect
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

import dbos_pg as dbos

_DEFAULTS = {"NAME": "django", "DATABASE": "default", "STEP_CONNECTIONS": 20, "OPTIONS": {}}
_OPTIONS = set(inspect.signature(dbos.DBOS).parameters) - {
    "name",
    "database_url",
    "connection_source",
}


def setting(name: str) -> Any:
    given = getattr(settings, "DBOS", {})
    _require_keys("DBOS", given, set(_DEFAULTS))
    value = given.get(name, _DEFAULTS[name])
    if name == "STEP_CONNECTIONS":
        if not str(value).strip().isdecimal() or int(value) < 1:
            raise ImproperlyConfigured(f"DBOS[{name!r}] must be 1 or more, not {value!r}")
        return int(value)
    return value


def app_options() -> dict[str, Any]:
    """The arguments of `DBOS`, with what dotted paths name in their place."""
    _require_keys("DBOS['OPTIONS']", setting("OPTIONS"), _OPTIONS)
    options = {"migrate": False, **setting("OPTIONS")}
    options["middleware"] = [_instance(each) for each in _listed(options.get("middleware", ()))]
    if isinstance(variables := options.get("context_vars", ()), Mapping):
        options["context_vars"] = {_imported(each): kind for each, kind in variables.items()}
    else:
        options["context_vars"] = [_imported(each) for each in _listed(variables)]
    if serializers := options.get("serializer"):
        options["serializer"] = [_instance(each) for each in _listed(serializers)]
    return options


def _require_keys(name: str, given: object, known: set[str]) -> None:
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{name} must be a dict, not a {type(given).__name__}")
    for key in given:
        if key not in known:
            raise ImproperlyConfigured(
                f"{name} has no key {key!r}. Its keys are {', '.join(sorted(known))}."
            )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _imported(given: Any) -> Any:
    return import_string(given) if isinstance(given, str) and "." in given else given


def _instance(given: Any) -> Any:
    found = _imported(given)
    return found() if inspect.isclass(found) else found
