"""Builds a large database quickly, from copies of two real workflows."""

import psycopg
from psycopg import sql

from bench.harness import OURS

WORKFLOW = "three_steps_async"
TABLES = ["workflow_status", "workflow_input", "workflow_output", "operation_outputs"]
TIMES = {
    "created_at",
    "updated_at",
    "completed_at",
    "started_at_epoch_ms",
    "completed_at_epoch_ms",
    "retention_timestamp",
}

# One workflow every `pace` milliseconds, with a version 7 id of that time.
COPIES = """
    create temporary table copies as
    select
        age,
        overlay(lpad(to_hex(%(now)s - age), 12, '0') placing '-' from 9 for 0)
            || '-7' || substr(gen_random_uuid()::text, 16) as id,
        case when number > %(waiting)s then %(finished_model)s else %(waiting_model)s end as model
    from generate_series(%(total)s::bigint, 1, -1) as number
    cross join lateral (select number * %(pace)s) as paced (age)
"""
COLUMNS = """
    select attname from pg_attribute
    where attrelid = %s::regclass and attnum > 0 and not attisdropped and attgenerated = ''
"""
INDEXES = """
    select indexrelid::regclass::text, pg_get_indexdef(indexrelid) from pg_index
    where indrelid = %s::regclass and not indisprimary
"""


def load(db: psycopg.Connection, url: str, finished: int, waiting: int, pace: int = 1) -> None:
    """The older workflows are the finished ones. Tables end up vacuumed and analysed."""
    OURS.enqueue(url, WORKFLOW, 1)
    with OURS.worker(url) as worker:
        OURS.wait_until_drained(db, worker)
    OURS.enqueue(url, WORKFLOW, 1)
    models = [
        row[0] for row in db.execute("select workflow_uuid from dbos.workflow_input order by 1")
    ]
    [(now,)] = db.execute("select min(created_at) from dbos.workflow_status")

    with db.transaction():
        # No trigger need hear of the copies.
        db.execute("set local session_replication_role = replica")
        db.execute("set local maintenance_work_mem = '512MB'")
        db.execute(
            COPIES,
            {
                "now": now,
                "pace": pace,
                "waiting": waiting,
                "total": finished + waiting,
                "finished_model": models[0],
                "waiting_model": models[1],
            },
        )
        db.execute("analyze copies")
        for table in TABLES:
            _copy_rows(db, f"dbos.{table}", models)
        db.execute("drop table copies")
    db.execute("vacuum analyze")
    db.execute("checkpoint")


def _copy_rows(db: psycopg.Connection, table: str, models: list[str]) -> None:
    columns = [name for (name,) in db.execute(COLUMNS, [table])]
    indexes = db.execute(INDEXES, [table]).fetchall()
    # Building an index afterwards is several times quicker than keeping it up.
    for name, _ in indexes:
        db.execute(f"drop index {name}")
    db.execute(f"create temporary table models as select * from {table}")
    db.execute("analyze models")
    db.execute(f"delete from {table} where workflow_uuid = any(%s)", [models])
    db.execute(
        sql.SQL(
            "insert into {} ({}) select {} from copies"
            " join models on models.workflow_uuid = copies.model"
        ).format(
            sql.SQL(table),
            sql.SQL(", ").join(map(sql.Identifier, columns)),
            sql.SQL(", ").join(map(_copied_value, columns)),
        )
    )
    db.execute("drop table models")
    for _, definition in indexes:
        db.execute(definition)


def _copied_value(column: str) -> sql.Composable:
    if column == "workflow_uuid":
        return sql.SQL("copies.id")
    if column == "arrival":
        return sql.SQL("nextval('dbos.arrival_seq')")
    original = sql.Identifier("models", column)
    return sql.SQL("{} - copies.age").format(original) if column in TIMES else original
