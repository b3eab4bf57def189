"""`--dry-run`: a command runs as ever, but what it does is rolled back and told as a forecast."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from dbos_pg.cli.output import is_dry_run, say

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")
]


def with_dry_run(command: Callable[..., None]) -> Callable[..., None]:
    """Add the option to a command that reaches the database only through a `Session`."""

    @functools.wraps(command)
    def run(*, dry_run: bool, **options: Any) -> None:
        token = is_dry_run.set(dry_run)
        try:
            command(**options)
        finally:
            is_dry_run.reset(token)
            if dry_run:
                say("Dry run: nothing was changed.")

    signature = inspect.signature(command)
    option = inspect.Parameter(
        "dry_run", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=DryRun
    )
    parameters = [*signature.parameters.values(), option]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "dry_run": DryRun}
    return run
