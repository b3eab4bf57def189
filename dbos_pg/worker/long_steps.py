"""Each second, tells the database which steps have run for long, and stores their progress.

A step that ends within a second is never written about.
"""

import time

from dbos_pg.core.timers import Timers
from dbos_pg.db.writes import Write, WriteSender
from dbos_pg.run.ownership import Attempt
from dbos_pg.worker.owned_runs import OwnedRuns

INTERVAL_SECONDS = 1


class LongSteps:
    def __init__(self, owned_runs: OwnedRuns, writer: WriteSender, timers: Timers) -> None:
        self._owned_runs, self._writer, self._timers = owned_runs, writer, timers
        self._noted: dict[Attempt, Write] = {}

    def start(self) -> None:
        self._timers.after(INTERVAL_SECONDS, self._look)

    def _look(self) -> None:
        self.start()
        now = time.monotonic()
        running = {
            attempt: run
            for run in self._owned_runs.snapshot().runs.values()
            for attempt in list(run.attempts)
            if now - attempt.started_at >= INTERVAL_SECONDS and not run.has_ended
        }
        for attempt, note in list(self._noted.items()):
            # Writes may overtake each other, so the end waits for the answer to the beginning.
            if attempt not in running and note.is_settled:
                del self._noted[attempt]
                self._writer.submit(Write("note_attempts", note.item | {"has_ended": True}))
        for attempt, run in running.items():
            attempt.store_progress(is_last=False)
            if attempt not in self._noted or self._noted[attempt].error is not None:
                elapsed_ms = round((now - attempt.started_at) * 1000)
                item = attempt.call.item(attempt=attempt.number, elapsed_ms=elapsed_ms)
                self._noted[attempt] = self._writer.submit(run.own("note_attempts", item))
