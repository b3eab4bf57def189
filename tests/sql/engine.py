"""Plays the producer and the worker, with nothing but calls to the SQL functions."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import namedtuple_row

from tests.support import wait_until_blocked

PARKED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"


def rows(db, query, *parameters):
    with db.cursor(row_factory=namedtuple_row) as cursor:
        return cursor.execute(query, parameters or None).fetchall()


def call(db, function, /, *args, **named):
    """The rows of `dbos.<function>`. A dict, or a list of dicts, is passed as JSON."""
    arguments = [_literal(value) for value in args] + [
        sql.SQL("{} => {}").format(sql.Identifier(name), _literal(value))
        for name, value in named.items()
    ]
    query = sql.SQL("select * from {}({})")
    return rows(db, query.format(sql.Identifier("dbos", function), sql.SQL(", ").join(arguments)))


def value(db, function, /, *args, **named):
    [(only,)] = call(db, function, *args, **named)
    return only


def _literal(value):
    if isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value)):
        return sql.Literal(json.dumps(value))
    return sql.Literal(value)


def enqueue(db, workflow_id=None, *, workflow_name="job", queue_name="jobs", **options):
    return value(
        db, "enqueue", workflow_name, queue_name=queue_name, workflow_id=workflow_id, **options
    )


def insert(db, workflow_id, **columns):
    """Write a row as an official client does."""
    defaults = {"status": "ENQUEUED", "name": "job", "queue_name": "jobs"}
    columns = {"workflow_uuid": workflow_id, **defaults, **columns}
    db.execute(
        sql.SQL("insert into dbos.workflow_status ({}) values ({})").format(
            sql.SQL(", ").join(map(sql.Identifier, columns)),
            sql.SQL(", ").join(map(sql.Literal, columns.values())),
        )
    )


def stored(db, workflow_id):
    [row] = rows(db, "select * from dbos.workflow_status where workflow_uuid = %s", workflow_id)
    return row


def result(db, workflow_id):
    [row] = call(db, "workflow_result", workflow_id)
    return row


def ids(runs):
    return [run.workflow_id for run in runs]


def item(run, **fields):
    return {"workflow_id": run.workflow_id, "token": run.token, **fields}


def verdicts(db, function, *items):
    return [answer.verdict for answer in call(db, function, json.dumps(items))]


class Worker:
    def __init__(self, db, worker_id, application="shop", workflows=({"name": "job"},), **options):
        self.db, self.id = db, worker_id
        self.version = value(
            db, "register_worker", worker_id, application, json.dumps(workflows), **options
        )

    def claim(self, slots=100, *, claim_id=None, **options):
        claim_id = claim_id or uuid.uuid4().hex
        return call(self.db, "claim_workflows", self.id, claim_id, slots, **options)

    def take(self, workflow_id, **options):
        """Enqueue a workflow and claim it."""
        enqueue(self.db, workflow_id, **options)
        [run] = self.claim()
        return run

    def start(self, workflow_id, **options):
        request = {
            "workflow_name": "job",
            "ids": [workflow_id],
            "inputs": ["{}"],
            "direct": True,
            "worker_id": self.id,
            "claim_id": uuid.uuid4().hex,
        }
        [answer] = call(self.db, "start_workflows", [request | options])
        return answer.detail

    def checkpoint(self, run, step_id=0, **fields):
        return self._write("checkpoint_steps", run, step_id=step_id, name="step", **fields)

    def fail(self, run, attempt=1, **fields):
        return self._write("fail_attempts", run, step_id=0, name="step", attempt=attempt, **fields)

    def finish(self, run, **outcome):
        return self._write("finish_workflows", run, **outcome)

    def release(self, run, cause="handed_over", **fields):
        return self._write("release_workflows", run, cause=cause, **fields)

    def write_everything(self, run):
        """The set of verdicts from each kind of write."""
        return {write(run) for write in (self.checkpoint, self.fail, self.finish, self.release)}

    def heartbeat(self, *runs, **options):
        held = {run.workflow_id: run.token for run in runs}
        states = call(self.db, "heartbeat", self.id, held, **options)
        return {row.workflow_id: row.state for row in states}

    def _write(self, function, run, **fields):
        [verdict] = verdicts(self.db, function, item(run, **fields))
        return verdict


def age_lease(db, worker, by="1 hour"):
    """Leases use the real clock, so time passes for one only by moving its marks back."""
    db.execute(
        """update dbos.worker_leases
        set renewed_at = renewed_at - %(by)s::interval,
            disconnected_at = disconnected_at - %(by)s::interval
        where worker_id = %(id)s""",
        {"by": by, "id": worker.id},
    )


def contents(db):
    """Every row of every table."""
    tables = rows(db, "select tablename from pg_tables where schemaname = 'dbos' order by 1")
    selects = (f"select '{name}' || t::text from dbos.{name} t" for (name,) in tables)
    return sorted(db.execute(" union all ".join(selects)).fetchall())


@contextmanager
def refused(db, naming, sqlstate="22023"):
    before = contents(db)
    with pytest.raises(psycopg.Error) as refusal:
        yield refusal
    assert refusal.value.sqlstate == sqlstate, refusal.value
    assert naming in refusal.value.diag.message_primary
    assert contents(db) == before


@contextmanager
def racing(first, second):
    """Run the block in a transaction on `first`, which ends once `second` is waiting for it.

    Gives a function that starts the work of `second` and returns its future.
    """
    with ThreadPoolExecutor(1) as pool, first.transaction():

        def behind(function, *args, **named):
            future = pool.submit(function, *args, **named)
            wait_until_blocked(first, second)
            return future

        yield behind
