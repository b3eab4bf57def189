"""The time and randomness, as a replay repeats them. They take no step id and cost no write."""

import random as _random
import uuid as _uuid
from datetime import UTC, datetime, timedelta

from dbos_pg.run.context import place
from dbos_pg.run.run import Run


def now() -> datetime:
    """In a workflow's body, the database's time when the last outcome that it heard was recorded.

    Before the first, it is the time of the workflow's start. Anywhere else it is the time.
    """
    if (run := _run("now")) is None:
        return datetime.now(UTC)
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=run.now_ms())


def random() -> _random.Random:
    """A new generator, which in a workflow's body gives a replay the same numbers."""
    return _random.Random(run.draw() if (run := _run("random")) else None)


def uuid() -> _uuid.UUID:
    """A random UUID, which in a workflow's body is the same on a replay."""
    if (run := _run("uuid")) is None:
        return _uuid.uuid4()
    drawn = _uuid.UUID(bytes=run.draw()[:16], version=4)
    run.drawn_ids.add(str(drawn))
    return drawn


def is_replaying() -> bool:
    """True while a body repeats what an earlier run did. Use it for logs, and to decide nothing."""
    return isinstance(run := place.get(), Run) and run.is_replaying


def _run(name: str) -> Run | None:
    if not isinstance(run := place.get(), Run):
        return None
    # A body that is being unwound may still log the time.
    if not run.has_ended:
        run.check_builder(name)
    return run
