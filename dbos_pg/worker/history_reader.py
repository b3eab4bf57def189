"""Reads long histories apart from the claims, a page of each in turn."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dbos_pg.core.threads import ThreadPool
from dbos_pg.db.connection import Settings
from dbos_pg.db.reconnecting import Link
from dbos_pg.errors import InvalidArgument, NotLaunched
from dbos_pg.run.history import Pages
from dbos_pg.run.ownership import RunEnded
from dbos_pg.run.run import Run

# Takes the input. For a run that has ended, it only gives the slot back.
Start = Callable[[str | None], None]


class HistoryReader:
    def __init__(self, settings: Settings, patience: float) -> None:
        self._link = Link("history", settings, patience)
        self._thread = ThreadPool("histories", 1)
        self._unread: set[Run] = set()

    def read(self, run: Run, start: Start) -> None:
        self._unread.add(run)
        self._thread.submit(partial(self._go_on, run, Pages(run.workflow_id, run.token), start))

    def close(self) -> None:
        for run in list(self._unread):
            run.hand_over()
        self._link.close()
        self._thread.close(1)

    def _go_on(self, run: Run, pages: Pages, start: Start) -> None:
        if not run.has_ended:
            self._read_page(run, pages)
        if pages.history is None and not run.has_ended:
            self._thread.submit(partial(self._go_on, run, pages, start))
            return
        self._unread.discard(run)
        if pages.history is not None:
            run.load(pages.history)
        start(pages.input)

    def _read_page(self, run: Run, pages: Pages) -> None:
        try:
            if not pages.add(self._link.call(pages.next_call())):
                run.lose()
        except NotLaunched:
            run.hand_over()
        except InvalidArgument as refusal:
            with suppress(RunEnded):
                run.park(str(refusal))
        except Exception as error:
            run.crash(error)
