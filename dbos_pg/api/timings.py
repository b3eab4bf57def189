"""Where the time goes, by workflow name and step name."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.rows import read_rows
from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.arguments import Duration, to_interval
from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call


@dataclass(frozen=True)
class Timing:
    """The ends of one workflow name or step name in a period. Percentiles are within 15%."""

    kind: str
    name: str
    ended: int
    succeeded: int
    failed: int
    cancelled: int
    failure_rate: float
    wait_median: timedelta | None
    wait_p95: timedelta | None
    run_median: timedelta | None
    run_p95: timedelta | None
    run_total: timedelta | None
    counted_since: datetime
    counted_until: datetime


class Timings(EngineAccess):
    def _list_timings(self, period: Duration = 3600) -> Operation[list[Timing]]:
        """Ends, failures, queue wait and run time by name: workflows, then steps, longest first."""
        call = Call("list_timings", period=to_interval("period", period))
        read = partial(read_rows, call=call, kind=Timing)
        return self._operate("listTimings", read, list[Timing])

    list_timings, list_timings_async = twins(_list_timings)
