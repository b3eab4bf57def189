"""Moving workflows to another version takes none from a worker."""

from tests.sql.engine import Worker, insert, stored, value


def test_one_that_an_official_worker_runs_keeps_its_version(db):
    Worker(db, "new", version="v2")
    insert(db, "held", status="PENDING", application_version="v1", executor_id="local")
    insert(db, "free", status="PENDING", application_version="v1")
    assert value(db, "move_workflows", "v1", "v2") == 1
    assert stored(db, "held").application_version == "v1"
