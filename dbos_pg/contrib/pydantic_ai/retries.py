"""The options of an agent's steps, and which of their errors are tried again."""

import inspect
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic_ai import UserError
from pydantic_ai.durable_exec import is_non_retryable, model_error_retry_after
from pydantic_ai.exceptions import (
    ModelQuotaExceededError,
    ModelRequestRejectedError,
    RetryModelRequest,
)

import dbos_pg as dbos

Options = Mapping[str, Any]

_KNOWN = sorted(
    inspect.signature(dbos.step).parameters.keys() - {"function", "name", "former_names"}
)
_HOPELESS = (
    ModelQuotaExceededError,
    ModelRequestRejectedError,
    RetryModelRequest,
    dbos.SerializationError,
)


def checked(subject: str, options: Any) -> Options:
    """Refuses what `@dbos.step` would."""
    if not isinstance(options, Mapping):
        raise UserError(f"{subject} must be a dict of options of @dbos.step, not {options!r}")
    if unknown := [name for name in options if name not in _KNOWN]:
        raise UserError(f"{subject} has no option {unknown[0]!r}. It takes {', '.join(_KNOWN)}")
    try:
        dbos.step(**options)
    except dbos.InvalidArgument as error:
        raise UserError(f"{subject}: {error}") from error
    if options.get("max_attempts", 1) == 1:
        return dict(options)
    wanted = options.get("should_retry") or (lambda error: not isinstance(error, _HOPELESS))
    return {**options, "should_retry": lambda error: not is_non_retryable(error) and wanted(error)}


def pause_asked_for(error: Exception, options: Options) -> float | None:
    """The provider's `Retry-After`, if this step is to be tried again."""
    if options.get("max_attempts", 1) == 1 or isinstance(error, dbos.RetryAfter):
        return None
    longest = options.get("max_retry_interval")
    if isinstance(longest, timedelta):
        longest = longest.total_seconds()
    pause = model_error_retry_after(error, maximum=3600 if longest is None else longest)
    return pause if pause is not None and options["should_retry"](error) else None
