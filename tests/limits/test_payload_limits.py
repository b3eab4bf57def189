"""A payload may have 64 MiB and 128 levels."""

import json
import resource
import sys
from pathlib import Path

import pytest

import dbos_pg as dbos
from tests.payloads.shop import nested
from tests.sql.engine import call, enqueue, refused, rows

LIMIT = 64 << 20


def test_the_size_limit_from_python_within_a_gibibyte(spawn, database_url):
    script = Path(__file__).with_name("largest_payload.py")
    process = spawn(sys.executable, script, env={"DBOS_DATABASE_URL": database_url})
    assert process.wait(100) == 0


@pytest.fixture
def capped_db(private_server, connect):
    """A connection to a server whose processes each have a gibibyte at most."""
    inherited = resource.getrlimit(resource.RLIMIT_DATA)
    private_server.stop()
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, inherited[1]))
    try:
        private_server.start()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, inherited)
    return connect(private_server.url())


def test_the_size_limit_from_sql_within_a_gibibyte(capped_db):
    db = capped_db
    enqueue(db, "w")
    text = "('\"' || repeat(repeat('x', 1024), 65535) || repeat('x', %s) || '\"')::json"
    with refused(db, f"message is {LIMIT + 1} bytes long; the limit is 64 MiB"):
        db.execute(f"select dbos.send_message('w', {text})", [1023])
    db.execute(f"select dbos.send_message('w', {text})", [1022])
    assert rows(db, "select octet_length(message) from dbos.notifications") == [(LIMIT,)]


def test_the_depth_limit_from_sql(db):
    enqueue(db, "w")
    job = {"workflow_name": "job", "queue_name": "jobs"}
    for function, valid, argument, wrap in [
        ("enqueue", job, "args", lambda value: [value]),
        ("enqueue", job, "attributes", lambda value: {"a": value[0]}),
        ("enqueue_workflow", job, "named_args", lambda value: {"a": value}),
        ("send_message", {"destination_id": "w"}, "message", list),
        ("create_schedule", job | {"name": "s", "cron": "0 0 1 1 *"}, "context", list),
    ]:
        for levels in (129, 600):
            with refused(db, f"{argument} is nested too deeply"):
                call(db, function, **valid, **{argument: json.dumps(wrap(nested(levels)))})
        call(db, function, **valid, **{argument: json.dumps(wrap(nested(128)))})


def test_the_depth_limit_from_python(app):
    @app.workflow
    def wrap(value, levels):
        dbos.set_event("given", value)
        return dbos.run_step("nest", nested, levels)

    with app:
        handle = wrap.start(nested(128), 128)
        assert handle.result(30) == app.get_event(handle.workflow_id, "given") == nested(128)
        for levels in (129, 100_000):
            for arguments in [(nested(levels), 1), (None, levels)]:
                with pytest.raises(dbos.SerializationError, match="128 levels"):
                    wrap(*arguments)
