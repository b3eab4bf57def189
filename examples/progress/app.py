"""An import reports each file as it goes. Run `python -m examples.progress.app`.

It needs DBOS_DATABASE_URL. Any process can follow along with `Client.read_stream`, and psql with
`select * from dbos.read_stream('<workflow id>', 'progress')`.
"""

import time
from dataclasses import dataclass

import dbos_pg as dbos

app = dbos.DBOS("imports", strict=True)


@dataclass
class Progress:
    file: str
    percent: int


@dbos.step
def load(file: str) -> int:
    time.sleep(0.2)  # Stands in for the work.
    return 100


@app.workflow
def import_files(files: list[str]) -> int:
    rows = 0
    for done, file in enumerate(files, start=1):
        rows += load(file)
        # A replay adds nothing, so readers see each file once, even after a crash.
        dbos.write_stream("progress", Progress(file, 100 * done // len(files)))
    return rows


def main() -> None:
    with app:
        handle = import_files.start(["customers.csv", "orders.csv", "refunds.csv"])
        # A reader that was cut off goes on with `start=` its last offset plus one.
        for entry in app.read_stream(handle.workflow_id, "progress", type=Progress):
            print(f"{entry.value.percent:3}% {entry.value.file}", flush=True)
        print(f"Imported {handle.result()} rows")


if __name__ == "__main__":
    main()
