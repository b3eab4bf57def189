"""Stand-ins for a warehouse, a bank and a carrier: slow, and with a record of every request."""

import os
import time
from dataclasses import dataclass

import psycopg

import dbos_pg as dbos

WORKER_NAME = os.environ.get("WORKER_NAME")


@dataclass
class Service:
    action: str
    seconds: float

    def request(self, subject: str, key: str) -> str:
        """Give a reference. Requests that share a key count as one, and get the same answer."""
        with psycopg.connect(os.environ["DBOS_DATABASE_URL"]) as db:
            db.execute(
                "insert into requests (order_id, action, subject, key, worker)"
                " values (%s, %s, %s, %s, %s)",
                [dbos.workflow_id(), self.action, subject, key, WORKER_NAME],
            )
            [first] = db.execute("select min(id) from requests where key = %s", [key]).fetchone()
        time.sleep(self.seconds)
        return f"{self.action}-{first}"


def create_table(db: psycopg.Connection) -> None:
    db.execute("""
        create table requests (
            id serial primary key, order_id text, action text, subject text, key text, worker text
        )
    """)


warehouse = Service("reserve", seconds=0.3)
bank = Service("charge", seconds=0.7)
carrier = Service("ship", seconds=1.2)
