"""Enqueues orders in SQL, kills one of two workers mid-order, and shows what became of them."""

import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from rich.console import Console

from dbos_pg.devserver import DevServer
from examples.orders import report, services

ROOT = Path(__file__).parents[2]

ENQUEUE = """\
select dbos.enqueue_workflow(
    'checkout', 'orders',
    named_args => json_build_object('item', item, 'price', price),
    workflow_id => 'order-' || number
)
from (values
    (1, 'teapot', 34.00), (2, 'sencha', 12.50), (3, 'kettle', 59.90),
    (4, 'oolong', 18.00), (5, 'teacup', 9.75), (6, 'matcha', 27.00)
) as basket (number, item, price)"""

console = Console(highlight=False)


def main() -> None:
    heading("1. Start a throwaway Postgres and two workers, A and B")
    with (
        DevServer() as server,
        psycopg.connect(server.url(), autocommit=True) as db,
        worker("A", server.url()) as a,
        worker("B", server.url()) as b,
    ):
        services.create_table(db)

        heading("2. Enqueue six orders, in plain SQL")
        console.print(textwrap.indent(ENQUEUE, "   "), style="cyan")
        db.execute(ENQUEUE)

        heading("3. Kill a worker in the middle of its orders")
        name, order = wait_for_row(
            db, "select worker, order_id from requests where action = 'ship'"
        )
        victim = {"A": a, "B": b}[name]
        victim.kill()
        console.print(f"   Worker {name} has charged for {order}, and is shipping it.")
        console.print(f"   kill -9 {victim.pid}", style="red")

        heading("4. Wait for the other worker to notice and take over")
        wait_for_row(db, "select from dbos.workflows having every(completed_at is not null)")

        heading("5. Ask the database what happened")
        if not report.show(db, console):
            sys.exit("The orders did not all go through exactly once.")


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


@contextmanager
def worker(name: str, url: str) -> Iterator[subprocess.Popen[str]]:
    """Run `dbos-pg worker` for the length of the block, which starts once it is serving."""
    with subprocess.Popen(
        [sys.executable, "-m", "dbos_pg", "worker", "examples.orders.app:app"],
        cwd=ROOT,
        env={**os.environ, "DBOS_DATABASE_URL": url, "WORKER_NAME": name},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            wait_until_serving(process)
            console.print(f"   Worker {name} is process {process.pid}.")
            yield process
        finally:
            process.kill()


def wait_until_serving(process: subprocess.Popen[str]) -> None:
    log = ""
    for line in process.stderr:
        if "serving examples.orders" in line:
            return
        log += line
    sys.exit(f"The worker did not start:\n{log}")


def wait_for_row(db: psycopg.Connection, query: str) -> tuple:
    deadline = time.monotonic() + 60
    while (row := db.execute(query).fetchone()) is None:
        if time.monotonic() > deadline:
            sys.exit(f"Waited a minute in vain for: {query}")
        time.sleep(0.05)
    return row


if __name__ == "__main__":
    main()
