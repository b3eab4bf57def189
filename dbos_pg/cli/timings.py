"""`dbos-pg timings`."""

from datetime import timedelta
from typing import Annotated

from dbos_pg.cli.options import AsJson, DatabaseUrl, duration_option
from dbos_pg.cli.output import say
from dbos_pg.cli.printing import cell, print_json, print_table
from dbos_pg.cli.session import session

LONGEST_USUAL_LAG = timedelta(minutes=1)


def timings(
    period: Annotated[
        timedelta | None, duration_option(help="How far back, up to 30d. An hour by default.")
    ] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Show ends, failures, queue wait and run time by workflow name and step name."""
    with session(database_url) as database:
        rows = database.call("list_timings", period=period)
        [coverage] = database.query("select * from dbos.timing_coverage")
    if coverage["behind_by"] > LONGEST_USUAL_LAG:
        say(
            f"warning: ends of the last {cell(coverage['behind_by'])} are not counted yet. "
            "Counting needs a live worker, and waits for uncommitted writes."
        )
    if as_json:
        print_json(rows)
        return
    durations = ("wait_median", "wait_p95", "run_median", "run_p95", "run_total")
    lines = [
        {
            **{column: row[column] for column in ("kind", "name", "ended", "failed")},
            "failure_rate": f"{100 * row['failure_rate']:.3g}%",
            **{column: row[column] for column in durations},
        }
        for row in rows
    ]
    print_table(lines, if_empty="No end has been counted in that period.")
    if rows:
        say(f"Counted from {cell(rows[0]['counted_since'])} to {cell(rows[0]['counted_until'])}.")
