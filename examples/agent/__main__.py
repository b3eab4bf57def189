"""Kills a worker in the middle of the agent's reply, on a throwaway Postgres.

python -m examples.agent
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from pydantic_ai import DeferredToolResults

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import Transcript, resolve
from dbos_pg.devserver import DevServer


@contextmanager
def worker(name: str, url: str) -> Iterator[None]:
    """Run `dbos-pg worker` for the length of the block, and then kill it."""
    with subprocess.Popen(
        [sys.executable, "-m", "dbos_pg", "worker", "examples.agent.app:app"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "DBOS_DATABASE_URL": url, "WORKER_NAME": name},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            log = ""
            while "serving examples.agent" not in log:
                log += process.stderr.readline() or sys.exit(f"The worker did not start:\n{log}")
            yield
        finally:
            process.kill()


def main(url: str, db: psycopg.Connection, client: dbos.Client) -> None:
    db.execute("create table requests (id serial, worker text, request text)")
    transcript = Transcript()
    with worker("A", url):
        print("The customer asks where order 17 is.")
        db.execute(
            """select dbos.enqueue('answer', '["Where is order 17?"]', workflow_id => 'q')"""
        )
        approval = client.get_event("q", "approval")
        print("The agent wants to refund it, and waits. A manager approves.")
        approved = dict.fromkeys(approval["calls"], True)
        resolve(client, approval["token"], DeferredToolResults(approvals=approved))

        stream = client.read_stream("q", "tokens")
        while not transcript.responses:
            transcript.add(next(stream))
        print(f"The reader has: {transcript.responses}")
    print("Worker A is killed in mid-sentence, and worker B takes over.")

    with worker("B", url):
        for entry in stream:
            transcript.add(entry)
        print(f"The reader has: {transcript.responses}")
        print(f"The result is: {client.retrieve_workflow('q').result()}")

    print("Only the request that was cut off was made again:")
    for name, request in db.execute("select worker, request from requests order by id"):
        print(f"  {name}: {request}")


with (
    DevServer() as server,
    psycopg.connect(server.url(), autocommit=True) as db,
    dbos.Client(server.url()) as client,
):
    main(server.url(), db, client)
