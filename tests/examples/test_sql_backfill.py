"""examples/sql, with psql alone."""

from tests.sql.engine import rows
from tests.support import wait_until
from tests.support.processes import DBOS_PG
from tests.support.workers import ROOT


def test_a_backfill_is_paused_and_killed_and_does_each_row_once(
    server, empty_database_url, connect, spawn, tmp_path
):
    def psql(*words):
        return spawn(server.binaries / "psql", "-X", "-q", empty_database_url, *words)

    schema = spawn(*DBOS_PG, "schema")
    assert schema.wait(60) == 0
    (tmp_path / "schema.sql").write_text(schema.output)
    example = ROOT / "examples" / "sql" / "backfill.sql"
    assert psql("-f", "schema.sql", "--set", "rows=55000", "-f", example).wait(60) == 0

    db, holder = connect(empty_database_url), connect(empty_database_url)

    def held_at(row):
        """Starts a worker, and gives it with its session once that waits for the row."""
        holder.execute(f"rollback; begin; select from prices where id = {row} for update")
        worker = psql("-c", "call dbos.work()")
        query = "select pid from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        return worker, wait_until(lambda: rows(db, query, holder.info.backend_pid))[0].pid

    filled = "select times_filled, count(*) from prices group by 1 order by 1"
    worker, _ = held_at(15_000)
    db.execute("select dbos.cancel_workflow('cents')")
    holder.execute("rollback")
    assert worker.wait(60) == 0
    assert rows(db, filled) == [(0, 45_000), (1, 10_000)]

    db.execute("select dbos.resume_workflow('cents')")
    worker, session = held_at(35_000)
    db.execute("select pg_terminate_backend(%s)", [session])
    assert worker.wait(60) != 0
    holder.execute("rollback")

    assert psql("-c", "call dbos.work()").wait(60) == 0
    assert rows(db, filled) == [(1, 55_000)]
    assert rows(db, "select status, output from dbos.workflows") == [("SUCCESS", "filled")]
