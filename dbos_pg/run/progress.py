"""What one attempt of a step reports. It is kept in memory, and stored now and then."""

import itertools
import logging
import time
from typing import Any, NamedTuple

from dbos_pg.db.writes import Item, Write
from dbos_pg.errors import NotLaunched, SerializationError
from dbos_pg.payloads import ANY, PORTABLE, Hint
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run

logger = logging.getLogger("dbos_pg")

_report_numbers = itertools.count()


class Report(NamedTuple):
    number: int
    text: str


class Progress:
    """Each attempt has its own, so one that was abandoned cannot touch its successor's."""

    latest: Report | None = None
    _sent: Report | None = None
    _write: Write | None = None

    def __init__(self, run: Run, call: DurableCall, attempt: int, hint: Hint) -> None:
        self._run, self._call, self._attempt, self._hint = run, call, attempt, hint
        self.heard_at = time.monotonic()

    def report(self, value: Any) -> None:
        self.heard_at = time.monotonic()
        if value is not None:
            text = self._encode(value)
            if self.latest is None or text != self.latest.text:
                self.latest = Report(next(_report_numbers), text)

    def item(self, report: Report) -> Item:
        return self._call.item(
            act="store_progress",
            attempt=self._attempt,
            report_number=report.number,
            progress=report.text,
            serialization=self._run.format.tag,
        )

    def store(self, *, is_last: bool) -> Write | None:
        """Send the latest report, if it is news. Gives the write that has it, or holds it up."""
        report, write, run = self.latest, self._write, self._run
        has_failed = write is not None and write.error is not None
        if report is None or (report is self._sent and not has_failed):
            return write
        # Writes must not pile up while the database is away.
        if write is not None and not write.is_settled and not is_last:
            return write
        if write is not None and has_failed and not isinstance(write.error, NotLaunched):
            logger.warning(
                "workflow %r could not store its progress: %s", run.workflow_id, write.error
            )
        write = run.own("perform_steps", self.item(report), len(report.text))
        self._sent, self._write = report, write
        return run.host.writer.submit(write)

    def _encode(self, value: Any) -> str:
        """Reads it back too, so that a misfit shows now and not after a crash."""
        format, name = self._run.format, self._call.name
        try:
            text, rebuilt = format.round_trip(value, self._hint)
        except SerializationError as error:
            raise SerializationError(f"the progress of step {name!r}: {error}") from error
        if format.tag == PORTABLE and self._hint is ANY and _differs(value, rebuilt):
            format.warn_once(
                f"the progress of step {name!r} is a {type(value).__name__}, which its next "
                "attempt gets as plain JSON: to keep its type, give the step a progress_type"
            )
        return text


def _differs(value: Any, rebuilt: Any) -> bool:
    return type(value) is not type(rebuilt) or value != rebuilt
