"""A worker that sends itself the signal in SIGNAL, at the place in SIGNAL_AT."""

import os
import signal
import threading

from django.db.transaction import on_commit

import dbos_pg as dbos
from dbos_pg.contrib.django import transaction
from tests.contrib.django_transactions.project import Account, Entry

app = dbos.DBOS("shop", lease=float(os.environ.get("LEASE", 3600)))


def reach(place):
    if os.environ.get("SIGNAL_AT") == place:
        signal.raise_signal(signal.Signals[os.environ["SIGNAL"]])


@transaction
def book():
    account = Account.objects.select_for_update().get()
    account.balance += 1
    account.save()
    Entry.objects.create(text=str(os.getpid()))
    reach("body")
    on_commit(lambda: reach("commit"))
    return os.getpid()


@app.workflow
def pay():
    return book()


app.launch()
pay.options(workflow_id="pay").start()
threading.Event().wait()
