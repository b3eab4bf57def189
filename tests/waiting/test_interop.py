"""The workflow that every DBOS SDK checks itself against, compared as exact strings."""

from datetime import UTC, datetime

import dbos_pg as dbos
from tests.sql.engine import insert
from tests.workflows.helpers import column

INPUT = (
    '{"positionalArgs":["hello-interop",42,"2025-06-15T10:30:00.000Z",["alpha","beta","gamma"],'
    '{"key1":"value1","key2":99,"nested":{"deep":true}},true,null]}'
)
EVENT = '{"text":"hello-interop","num":42,"flag":true}'
STREAM_VALUE = '{"item":"hello-interop"}'
MESSAGE = '{"sender":"test","payload":[1,2,3]}'
OUTPUT = (
    '{"echo_text":"hello-interop","echo_num":42,"echo_dt":"2025-06-15T10:30:00.000Z",'
    '"items_count":3,"meta_keys":["key1","key2","nested"],"flag":true,"empty":null,'
    '"received":{"sender":"test","payload":[1,2,3]}}'
)


@dbos.workflow(name="canonicalWorkflow", class_name="interop")
def canonical(text: str, num: int, dt: datetime, items: list, meta: dict, flag: bool, empty: None):
    dbos.set_event("interop_status", {"text": text, "num": num, "flag": flag})
    dbos.write_stream("interop_stream", {"item": text})
    return {
        "echo_text": text,
        "echo_num": num,
        "echo_dt": dt,
        "items_count": len(items),
        "meta_keys": sorted(meta),
        "flag": flag,
        "empty": empty,
        "received": dbos.recv("interop_topic"),
    }


def test_the_rows_are_the_same_from_python_and_by_plain_insert(app, db):
    app.register(canonical)
    app.queue("interopq")
    with app:
        canonical.options(queue="interopq", workflow_id="python").start(
            "hello-interop",
            42,
            datetime(2025, 6, 15, 10, 30, tzinfo=UTC),
            ["alpha", "beta", "gamma"],
            {"key1": "value1", "key2": 99, "nested": {"deep": True}},
            True,
            None,
        )
        app.send("python", {"sender": "test", "payload": [1, 2, 3]}, "interop_topic")
        insert(
            db,
            "inserted",
            name="canonicalWorkflow",
            class_name="interop",
            queue_name="interopq",
            inputs=INPUT,
            serialization="portable_json",
        )
        db.execute(
            """insert into dbos.notifications (destination_uuid, topic, message, serialization)
            values ('inserted', 'interop_topic', %s, 'portable_json')""",
            [MESSAGE],
        )
        for workflow_id in ("python", "inserted"):
            app.retrieve_workflow(workflow_id).result(30)

    def stored(columns, table):
        return db.execute(f"select {columns}, serialization from dbos.{table}").fetchall()

    def twice(*values):
        return [(*values, "portable_json")] * 2

    inputs = column(db, "select inputs from dbos.workflow_input where workflow_uuid = 'python'")
    assert inputs == [INPUT[:-1] + ',"namedArgs":{}}']
    assert stored("key, value", "workflow_events") == twice("interop_status", EVENT)
    assert stored("key, value", "workflow_events_history") == twice("interop_status", EVENT)
    assert stored('key, "offset", value', "streams") == twice("interop_stream", 0, STREAM_VALUE)
    assert stored("topic, message", "notifications") == twice("interop_topic", MESSAGE)
    assert column(db, "select output from dbos.workflow_output") == [OUTPUT] * 2
