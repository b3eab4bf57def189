import re
import subprocess
from datetime import timedelta

from examples.approval import app as example
from tests.support.clock import set_clock_offset
from tests.waiting.helpers import wait_until_suspended


def test_an_expense_is_approved_from_psql_days_later_or_expires(server, database_url, db, capsys):
    def psql(statement):
        command = [server.binaries / "psql", "--no-psqlrc", "-Atc", statement, database_url]
        return subprocess.check_output(command, text=True, timeout=30)

    enqueue, ask, approve, await_result = re.findall(r"^ +(\w+ dbos\..*;)$", example.__doc__, re.M)
    example.app.launch(database_url)
    try:
        psql(enqueue)
        ignored = example.expense.start("Bob", 5)
        wait_until_suspended(db, "expense-7", ignored.workflow_id)
        set_clock_offset(db, timedelta(days=2))
        assert psql(ask) == '"May Ada have $120?"\n'
        psql(approve)
        assert psql(await_result) == 'SUCCESS|"approved by Grace"|\n'
        set_clock_offset(db, timedelta(days=4))
        assert ignored.result(30) == "expired"
    finally:
        example.app.shutdown()
    assert capsys.readouterr().out == "Paid $120 to Ada\n"
