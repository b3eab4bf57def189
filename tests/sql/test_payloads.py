"""What is stored, and how the views and results show it."""

from datetime import timedelta

from tests.sql.engine import call, enqueue, ids, insert, result, rows

DEEP = "[" * 100_000 + "]" * 100_000
# What is stored, and what the views show.
HOSTILE = {
    r'"a\u0000b"': "a\ufffdb",
    r'"a\\u0000b"': r"a\u0000b",
    r'"\ud800"': r'"\ud800"',
    "NaN": "NaN",
    "1e999999": "1e999999",
    "gASVBQAAAAAAAABLAS4=": "gASVBQAAAAAAAABLAS4=",
    "": "",
    "'; drop schema dbos; --": "'; drop schema dbos; --",
    DEEP: DEEP,
}


def test_inputs_are_stored_compact_and_otherwise_as_written(db, worker):
    db.execute("""select dbos.enqueue_workflow('job', 'jobs', array['"tea"', '2']::json[])""")
    enqueue(db, args='{ "z": 1.50,\n "a": "two  \\" words \\\\", "n": "\\u0000" }')
    enqueue(db, args=None)
    call(db, "enqueue_workflow", "job", "jobs", None, None)
    runs = worker.claim()
    assert [run.input for run in runs] == [
        '{"positionalArgs":["tea",2],"namedArgs":{}}',
        r'{"positionalArgs":[],"namedArgs":{"z":1.50,"a":"two  \" words \\","n":"\u0000"}}',
        '{"positionalArgs":[],"namedArgs":{}}',
        '{"positionalArgs":[],"namedArgs":{}}',
    ]
    assert {run.serialization for run in runs} == {"portable_json"}


def test_legacy_columns_count(db):
    insert(db, "good", status="SUCCESS", inputs="[1]", output="2")
    insert(db, "bad", status="ERROR", error='{"name":"E"}')
    insert(db, "mute", status="ERROR")
    assert result(db, "good") == ("SUCCESS", 2, None)
    assert result(db, "bad") == ("ERROR", None, {"name": "E"})
    assert result(db, "mute").error["name"] == "PortableError"
    assert rows(db, "select input, output, error from dbos.workflows order by workflow_id") == [
        (None, None, {"name": "E"}),
        ([1], 2, None),
        (None, None, None),
    ]


def test_no_payload_breaks_a_batch_a_view_or_a_result(db, worker):
    for number, (payload, shown) in enumerate(HOSTILE.items()):
        insert(db, str(number), inputs=payload)
        [run] = worker.claim()
        assert worker.checkpoint(run, output=payload, error=payload) == "done"
        assert worker.finish(run, output=payload) == "done"
        for query in ("input, output from dbos.workflows", "output, error from dbos.steps"):
            found = rows(db, f"select {query} where workflow_id = %s", run.workflow_id)
            assert found == [(shown, shown)]
        assert result(db, run.workflow_id).status == "SUCCESS"


def test_no_time_breaks_a_view(db):
    least, most = -(2**63), 2**63 - 1
    insert(db, "a", created_at=least, completed_at=most, workflow_timeout_ms=most)
    db.execute(
        """insert into dbos.operation_outputs
        (workflow_uuid, function_id, started_at_epoch_ms, completed_at_epoch_ms)
        values ('a', 0, %s, %s)""",
        [least, most],
    )
    for view, shown in (("workflows", "infinity"), ("steps", None)):
        found = rows(db, f"select completed_at::text, duration from dbos.{view}")
        assert found == [(shown, None)]


def test_the_steps_view_shows_real_times(db, worker):
    worker.checkpoint(worker.take("a"), output='{"n":1}', elapsed_ms=1500)
    [step] = rows(db, "select * from dbos.steps")
    assert step.duration == step.completed_at - step.started_at == timedelta(seconds=1.5)
    assert (step.name, step.output, step.attempts) == ("step", {"n": 1}, 1)


def test_attributes_are_searchable_by_containment(db, worker):
    enqueue(db, "a", attributes={"customer": {"id": 7, "tier": "gold"}})
    enqueue(db, "b", attributes={"customer": {"id": 8}})
    enqueue(db, "c", attributes="null")
    query = """select * from dbos.workflows where attributes @> '{"customer": {"id": 7}}'"""
    assert ids(rows(db, query)) == ["a"]
