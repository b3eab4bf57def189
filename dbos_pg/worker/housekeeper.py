"""Calls the engine's periodic work, such as the deadline sweep."""

from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Settings
from dbos_pg.db.link import Link


class Housekeeper:
    def __init__(self, application: str, settings: Settings, patience: float) -> None:
        self._call = Call("keep_house", application=application)
        self._link = Link("housekeeping", settings, patience)
        self._thread = Repeater("housekeeping", self._keep_house)
        self.start, self.poke = self._thread.start, self._thread.poke

    def stop(self) -> None:
        self._thread.stop(timeout=0)
        self._link.close()
        self._thread.stop(timeout=1)

    def _keep_house(self) -> float:
        [(has_more,)] = self._link.call(self._call)
        return 0 if has_more else 1
