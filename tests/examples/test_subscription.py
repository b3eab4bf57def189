import re
import subprocess
from datetime import timedelta

import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from examples.subscription import app as example
from tests.sql.engine import contents
from tests.support import wait_until


def test_three_years_of_bills_with_a_change_of_plan_and_a_refund(server, database_url, db, capsys):
    def psql(statement):
        command = [server.binaries / "psql", "--no-psqlrc", "-Atc", statement, database_url]
        return subprocess.check_output(command, text=True, timeout=30)

    def go_to_the_middle_of(month):
        starts, ends = (example.months_after(anchor, each) for each in (month - 1, month))
        clock.advance(starts + (ends - starts) / 2 - clock.now())
        # Until they are counted, the timings keep a row for each step of an earlier generation.
        caught_up = "select behind_by < '1 hour' from dbos.timing_coverage"
        wait_until(lambda: db.execute(caught_up).fetchone()[0])

    enqueue, change, cancel = re.findall(r"^ +(\w+ dbos\..*;)$", example.__doc__, re.M)
    clock = Clock(db)
    example.app.launch(database_url)
    try:
        anchor = clock.now() + example.TRIAL
        psql(enqueue)
        clock.advance(timedelta(days=13))
        assert capsys.readouterr().out == ""

        go_to_the_middle_of(2)
        rows_at_first = len(contents(db))
        go_to_the_middle_of(12)
        with pytest.raises(ValueError, match=r"no plan \['gold'\]"):
            example.app.ask("ada", ["gold"], "plan")
        assert psql(change).startswith('replied|"pro from ')
        go_to_the_middle_of(36)
        assert len(contents(db)) == rows_at_first

        psql(cancel)
        with pytest.raises(dbos.WorkflowCancelled):
            example.app.retrieve_workflow("ada").result(30)
    finally:
        example.app.shutdown()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    bills = [("Charged", "900")] * 12 + [("Charged", "2900")] * 24
    assert [(words[0], words[2]) for words in lines] == [*bills, ("Refunded", "1450")]
    assert len({words[-1] for words in lines}) == 37
