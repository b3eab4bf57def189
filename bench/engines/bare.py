"""The floor of an enqueue: a function that only inserts dbos_pg's two rows, called by psycopg."""

import time

import psycopg

from bench.engines import QUEUE, main, time_calls
from bench.engines.ours import enqueue, serve

FUNCTION = """
create function bare_enqueue(id text, workflow text, queue text, input text) returns void
language plpgsql as $$
begin
    insert into dbos.workflow_status (
        workflow_uuid, status, name, queue_name, application_name, serialization
    )
    values (id, 'ENQUEUED', workflow, queue, 'bench', 'portable_json');
    insert into dbos.workflow_input (workflow_uuid, inputs) values (id, input);
end;
$$
"""
INPUT = '{"positionalArgs":[0],"namedArgs":{}}'


def produce(url: str, count: int) -> float:
    with psycopg.connect(url, autocommit=True, prepare_threshold=0) as db:
        db.execute(FUNCTION)

        def call() -> None:
            # As long as dbos_pg's ids, and in time order like them.
            arguments = [f"{time.time_ns():036}", "empty", QUEUE, INPUT]
            db.execute("select bare_enqueue(%s, %s, %s, %s)", arguments)

        return time_calls(call, count)


if __name__ == "__main__":
    main(serve, enqueue=enqueue, produce=produce)
