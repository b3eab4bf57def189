"""Reading a recorded outcome."""

from typing import Any

from dbos_pg.errors import SerializationError
from dbos_pg.payloads import Formats, Hint
from dbos_pg.worker.history import Recorded
from dbos_pg.worker.run import Run


def load_outcome(
    formats: Formats, serialization: str | None, output: str | None, error: str | None, hint: Hint
) -> Any:
    format = formats.get(serialization)
    if error is not None:
        raise format.load_error(error)
    return format.load(output, hint)


def replay_step(run: Run, recorded: Recorded, hint: Hint) -> Any:
    """Parks the workflow if this code cannot read what an earlier run was given."""
    try:
        format = run.worker.formats.get(recorded.serialization)
        if recorded.error is None:
            return format.load(recorded.output, hint)
    except SerializationError as error:
        run.park(
            f"the result of step {recorded.step_id} ({recorded.name!r}) is unreadable: {error}"
        )
    raise format.load_error(recorded.error)
