"""Imports a CSV file of `id,name` lines. Kill it, run it again, and it goes on from its last row.

It needs DBOS_DATABASE_URL:

    seq 500000 | sed 's/.*/&,Customer &/' > customers.csv
    python -m examples.long_import.app customers.csv

Meanwhile, `dbos-pg workflow running-steps` shows how far it has got.
"""

import csv
import os
import sys
from itertools import islice
from pathlib import Path

import psycopg

import dbos_pg as dbos

BATCH_ROWS = 1000

app = dbos.DBOS("long-import", strict=True)


@dbos.step(progress_type=int, stall_timeout=60, max_attempts=5, jitter=0.5)
def load(path: str) -> int:
    status = dbos.step_status()
    done: int = (status.progress if status else None) or 0
    print(f"Starting after row {done}", flush=True)
    with (
        Path(path).open(newline="", encoding="utf-8") as file,
        psycopg.connect(os.environ["DBOS_DATABASE_URL"], autocommit=True) as connection,
    ):
        connection.execute("create table if not exists customers (id int primary key, name text)")
        rows = islice(csv.reader(file), done, None)
        while batch := list(islice(rows, BATCH_ROWS)):
            # A crash loses the last second's progress, so a batch must be safe to repeat.
            connection.cursor().executemany(
                "insert into customers values (%s, %s) on conflict do nothing", batch
            )
            done += len(batch)
            dbos.report_progress(done)  # Only now, when the batch has committed.
    return done


@app.workflow
def import_customers(path: str) -> int:
    return load(path)


def main(file: str) -> None:
    path = str(Path(file).resolve())
    with app:
        # The same id joins the import that was killed, instead of starting another.
        rows = import_customers.options(workflow_id=f"import {path}")(path)
    print(f"Imported {rows} rows")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("usage: python -m examples.long_import.app CSV_FILE")
    main(sys.argv[1])
