"""A worker that is killed in an at_most_once step."""

import os
import signal

import dbos_pg as dbos

app = dbos.DBOS("shop")


@dbos.step(name="work", at_most_once=True)
def pay():
    print("paid", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


@app.workflow(name="job")
def job():
    pay()
