import signal
import sys

from tests.support import wait_until
from tests.support.workers import ROOT
from tests.workflows.helpers import column


def test_a_killed_import_goes_on_from_its_last_row(database_url, db, connect, spawn, tmp_path):
    file = tmp_path / "customers.csv"
    file.write_text("".join(f"{n},Customer {n}\n" for n in range(1, 3501)))
    db.execute("create table customers (id int primary key, name text)")
    db.execute("grant all on customers to public")

    def start():
        command = sys.executable, "-m", "examples.long_import.app", file
        return spawn(*command, cwd=ROOT, env={"DBOS_DATABASE_URL": database_url})

    # An open transaction holds the import up in its third batch.
    obstacle = connect(autocommit=False)
    obstacle.execute("insert into customers values (2001, 'in the way')")
    first = start()
    wait_until(lambda: column(db, "select progress from dbos.running_steps") == [2000])
    first.kill()
    assert first.wait() == -signal.SIGKILL
    obstacle.rollback()
    db.execute("delete from customers where id = 7")

    second = start()
    assert second.wait(60) == 0
    assert first.output == "Starting after row 0\n"
    assert second.output == "Starting after row 2000\nImported 3500 rows\n"
    assert column(db, "select id from customers order by id") == [*range(1, 7), *range(8, 3501)]
    assert column(db, "select count(*) from dbos.step_progress") == [0]
