"""A worker of the last release knows nothing of `overlap`, and keeps to it all the same."""

import os
import subprocess
import sys
from datetime import datetime

import dbos_pg as dbos


def test_the_released_worker_keeps_the_policy(db, database_url):
    # The released code runs this module too, and these need the current one.
    from tests.releases import code
    from tests.schedules.helpers import advance_to, hours_fired, move_clock_to
    from tests.support import wait_until

    move_clock_to(db, "2030-01-01 00:30")
    db.execute(
        "select dbos.create_schedule('s', 'held', '@hourly', application => 'shop',"
        " overlap => 'wait', declared => true)"
    )
    with subprocess.Popen(
        code.command(code.RELEASED, "tests.releases.test_schedule_overlap", database_url),
        env=os.environ | code.environment(code.RELEASED),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:
        assert worker.stdout.readline() == "s\n"
        for hour in (1, 2, 3):
            advance_to(db, f"2030-01-01 0{hour}:10")
        assert db.execute("select overlap, skipped_ticks from dbos.schedules").fetchall() == [
            ("wait", 1)
        ]
        db.execute("select dbos.send_message('sched-s-2030-01-01T01:00:00+00:00', '1')")
        wait_until(lambda: hours_fired(db, "s") == [1, 2])


if __name__ == "__main__":
    app = dbos.DBOS("shop")

    @app.workflow(name="held")
    def held(scheduled_time: datetime, context: None) -> None:
        dbos.recv(timeout=None)

    app.schedule("s", held, "@hourly")
    app.launch(sys.argv[1])
    print(app.list_schedules()[0].name, flush=True)
    sys.stdin.read()
    app.shutdown(timeout=0)
