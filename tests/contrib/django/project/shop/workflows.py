import asyncio
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import connection, transaction

import dbos_pg as dbos
from dbos_pg.contrib.django import app
from dbos_pg.contrib.django import transaction as transaction_step
from shop.models import Note

app.queue("serial", concurrency=1)


def _write(text):
    """A test holds this lock to keep steps on their connections."""
    with connection.cursor() as cursor:
        cursor.execute("select pg_advisory_xact_lock_shared(7), pg_backend_pid()")
        pid = cursor.fetchone()[1]
    Note.objects.create(text=text)
    return pid


write = dbos.step(name="write")(_write)


@dbos.step
async def write_async(text):
    await Note.objects.acount()
    return await sync_to_async(_write)(text)


@dbos.workflow
def note(text: str) -> int:
    return write(text)


@app.workflow
async def note_async(text: str) -> int:
    return await write_async(text)


write_once = transaction_step(name="write_once")(_write)


@app.workflow
def note_once(text: str) -> int:
    return write_once(text)


@app.workflow
async def note_once_async(text: str) -> int:
    return await write_once.start(text).result_async()


@transaction_step
def pass_on(destination: str, fails: bool):
    transaction.on_commit(lambda: Note.objects.create(text="after the commit"))
    dbos.send(destination, fails)
    note.start(f"fails: {fails}")
    if fails:
        raise LookupError


@app.workflow
def relay_once(destination: str):
    with suppress(LookupError):
        pass_on(destination, True)
    pass_on(destination, False)


@app.workflow
async def note_in_thread(text: str) -> int:
    return await dbos.run_step_async("write", lambda: asyncio.to_thread(_write, text))


@dbos.step
async def write_then_borrow_threads(text):
    pid = await sync_to_async(_write)(text)
    await asyncio.to_thread(int)
    await dbos.run_step_async("nested", int)
    return pid


@app.workflow
async def note_then_borrow_threads(text: str) -> int:
    return await write_then_borrow_threads(text)


@app.workflow
async def note_on_a_step_thread(text: str) -> int:
    return await dbos.run_step_async("write", _write, text)


@dbos.step(timeout=0.2)
async def write_briefly(text):
    await sync_to_async(_write)(text)


@app.workflow
async def hasty_async(text: str):
    await write_briefly(text)


@app.workflow
def hasty(text: str):
    dbos.step(name="write", timeout=0.2)(_write)(text)


@app.workflow
def untidy():
    def leave_open():
        transaction.atomic().__enter__()
        _write("never committed")

    dbos.run_step("leave_open", leave_open)
    return write("committed")


@app.workflow
def echo():
    dbos.set_event("stage", "waiting")
    return dbos.recv(timeout=None)


@app.workflow
def trial():
    dbos.sleep(30 * 86400)
    return "billed"


@app.workflow
def reads_in_body():
    write("before")
    return Note.objects.count()


@app.workflow
async def reads_in_async_body():
    return await Note.objects.acount()


@app.workflow
def relay(destination: str):
    def send_twice():
        with transaction.atomic():
            dbos.send(destination, "rolled back")
            note.start("rolled back")
            transaction.set_rollback(True)
        with transaction.atomic():
            dbos.send(destination, "committed")

    dbos.run_step("send_twice", send_twice)
