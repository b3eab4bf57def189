"""Workflows whose bodies are SQL functions, beside Python's."""

import math
from functools import partial

import psycopg

from bench.harness import OURS, Comparison, Workload
from bench.workloads.drain import drain
from dbos_pg.db.installer import install

SIZE = 4000
THREE_CALLS = """
create function three_calls(state jsonb) returns dbos.next_call language plpgsql as $$
declare
    calls constant integer := coalesce(state ->> 'calls', '0')::integer + 1;
begin
    if calls = 3 then
        return dbos.finish(to_jsonb(calls));
    end if;
    return dbos.go_on(jsonb_build_object('calls', calls));
end;
$$;
select dbos.register_sql_workflow('three_calls', 'three_calls');
"""


def drain_in_sql(url: str, scale: float) -> float:
    count = math.ceil(SIZE * scale)
    with psycopg.connect(url, autocommit=True) as db:
        install(db)
        db.execute(THREE_CALLS)
        db.execute("select from dbos.enqueue_many('three_calls', %s::json[])", [["{}"] * count])
        db.execute("checkpoint")
        db.execute("call dbos.work()")
        return count / OURS.audit(db, count, 3 * count)


DRAIN_SQL = Workload(
    title="pre-enqueued workflows of three calls under one work(), or of three async steps",
    unit="workflows/s",
    contenders={
        "SQL": drain_in_sql,
        "dbos_pg async": partial(drain, OURS, "three_steps_async", 3, SIZE),
    },
    comparisons=[Comparison("SQL", "dbos_pg async", at_least=1)],
)
