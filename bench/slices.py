"""Times part of a long drain, without reading the dead rows that the drain leaves behind."""

import subprocess
from dataclasses import dataclass
from typing import Self

import psycopg

from bench.harness import expect, wait_for

# Inputs and outcomes are only ever inserted, and each query is a range of a primary key.
BOUNDS = """
    select min(workflow_uuid), max(workflow_uuid), count(*)
    from (select workflow_uuid from dbos.workflow_input order by 1 offset %s limit %s) as part
"""
ENDED = "select count(*) from dbos.workflow_output where workflow_uuid between %s and %s"
TOTALS = """
    select
        count(*) filter (where status = 'SUCCESS'),
        (
            select count(output) from dbos.operation_outputs
            where workflow_uuid between %(first)s and %(last)s
        ),
        max(completed_at) - min(started_at_epoch_ms)
    from dbos.workflow_status
    where workflow_uuid between %(first)s and %(last)s
"""


@dataclass(frozen=True)
class Slice:
    """Consecutive workflows. Generated ids are in time order, and so in the queue's order."""

    first: str
    last: str
    count: int

    @classmethod
    def find(cls, db: psycopg.Connection, skip: int, count: int) -> Self:
        part = cls(*db.execute(BOUNDS, [skip, count]).fetchone())
        expect("workflows in the slice", part.count, count)
        return part

    def wait(self, db: psycopg.Connection, worker: subprocess.Popen[str]) -> None:
        def ended_from(first: str) -> int:
            # Unprepared, or a plan made for an empty table might stay.
            return db.execute(ENDED, [first, self.last], prepare=False).fetchone()[0]

        wait_for(lambda: ended_from(self.last), worker, every=0.1)
        wait_for(lambda: ended_from(self.first) == self.count, worker, every=0.1)

    def rate(self, db: psycopg.Connection, steps_each: int) -> float:
        bounds = {"first": self.first, "last": self.last}
        finished, steps, elapsed_ms = db.execute(TOTALS, bounds).fetchone()
        expect("workflows finished", finished, self.count)
        expect("steps recorded", steps, self.count * steps_each)
        return self.count / elapsed_ms * 1000
