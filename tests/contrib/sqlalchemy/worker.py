"""A worker that kills itself at the place in its first argument. Its second is sync or async."""

import os
import signal
import sys
import threading

from sqlalchemy import event

import dbos_pg as dbos
from dbos_pg.contrib.sqlalchemy import transaction
from tests.contrib.sqlalchemy.models import Entry

app = dbos.DBOS("shop")


def reach(place):
    if sys.argv[1] == place:
        signal.raise_signal(signal.SIGKILL)


def write(session):
    session.add(Entry(str(os.getpid())))
    session.flush()
    reach("body")
    event.listen(session, "after_commit", lambda _: reach("commit"))
    return os.getpid()


@transaction
async def write_async(session):
    return await session.run_sync(write)


@app.workflow
def pay():
    return (write_async if sys.argv[2] == "async" else transaction(write)).start().result()


app.launch()
pay.options(workflow_id="pay").start()
threading.Event().wait()
