"""`dbos-pg status`."""

from datetime import datetime
from typing import Annotated

import typer

from dbos_pg.cli.options import AsJson, DatabaseUrl
from dbos_pg.cli.output import say
from dbos_pg.cli.printing import Row, print_json, print_note, print_table
from dbos_pg.cli.queues import print_queues, read_queues
from dbos_pg.cli.session import session

# A sound program may have these, and no monitor should fail for them.
_ADVICE = ("unread_messages", "long_history", "long_wait")


def status(
    invariants: Annotated[
        bool, typer.Option("--invariants", help="Check the engine's rules too. Reads every table.")
    ] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Show workers, queues and problems. Exits with 1 if there is a problem."""
    with session(database_url) as database:
        report = {
            "workers": database.query(
                "select * from dbos.workers order by application, started_at"
            ),
            "queues": read_queues(database),
            "problems": database.query("select * from dbos.problems"),
        }
        if invariants:
            say("Checking invariants, which reads every table.")
            report["violations"] = database.call("check_invariants")
    if as_json:
        print_json(report)
    else:
        _print(report)
    faults = [row for row in report["problems"] if row["problem"] not in _ADVICE]
    if faults or report.get("violations"):
        raise typer.Exit(1)


def _print(report: dict[str, list[Row]]) -> None:
    print_table([_worker(row) for row in report["workers"]], if_empty="No worker is running.")
    print()
    print_queues(report["queues"])
    print()
    for row in report["problems"]:
        others = f" and {row['workflows'] - 1:,} more" if (row["workflows"] or 0) > 1 else ""
        print_note(f"{row['problem']}: {row['subject']}{others}", row["detail"], row["hint"])
    if not report["problems"]:
        print("No problems.")
    for row in report.get("violations", ()):
        print_note(f"violated {row['invariant']}: {row['workflow_id'] or '-'}", row["detail"])
    if report.get("violations") == []:
        print("No invariant is violated.")


def _worker(row: Row) -> Row:
    return {
        "worker": f"{row['host']}:{row['pid']}" if row["host"] else row["worker_id"],
        "app": row["application"],
        "version": row["version"] + ("" if row["is_latest"] else " (old)"),
        "alive": row["is_alive"],
        "running": row["running"],
        "up": datetime.now().astimezone() - row["started_at"],
        "queues": None if row["queues"] is None else ",".join(row["queues"]),
    }
