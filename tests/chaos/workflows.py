"""The mix. Each workflow returns the nonces of its steps and the messages that it received."""

import asyncio
import secrets
import time
from contextlib import contextmanager

import dbos_pg as dbos

APPLICATION = "chaos"
CONCURRENCY, WORKER_CONCURRENCY, PARTITION_CONCURRENCY = 4, 2, 1
RATE_LIMIT = dbos.RateLimit(10, 1)
QUEUES = {
    "open": {},
    "narrow": {"concurrency": CONCURRENCY, "worker_concurrency": WORKER_CONCURRENCY},
    "keyed": {"partition_concurrency": PARTITION_CONCURRENCY},
    "paced": {"rate_limit": RATE_LIMIT},
}
# No key, so that a transaction which commits twice shows. Payments contend for the few accounts.
TABLES = """
    create table payments (workflow_id text, nonce text);
    create table accounts as select id, 0 as balance from generate_series(0, 3) as id;
"""
PAY = """
    with credit as (update accounts set balance = balance + 1 where id = %s)
    insert into payments values (%s, %s)
"""
ACCOUNTS = 4


def declare_workflows(app, ledger):
    for name, limits in QUEUES.items():
        app.queue(name, **limits)

    class Run:
        """One pass through a workflow's body. It reaches steps as an argument, never stored."""

        def __init__(self):
            self.workflow_id, self._id = dbos.workflow_id(), secrets.token_hex(6)

        @contextmanager
        def body_of(self, step):
            nonce = secrets.token_hex(6)
            ledger.write("began", self.workflow_id, step, self._id, nonce)
            yield nonce
            ledger.write("ended", self.workflow_id, step, self._id, nonce)

        def saw(self, step, nonce):
            ledger.write("saw", self.workflow_id, step, self._id, nonce)
            return nonce

    @dbos.step
    def work(run, step, seconds):
        with run.body_of(step) as nonce:
            time.sleep(seconds)
        return nonce

    @dbos.step
    async def work_async(run, step, seconds):
        with run.body_of(step) as nonce:
            await asyncio.sleep(seconds)
        return nonce

    @dbos.transaction
    def pay(connection, run, account):
        with run.body_of("pay") as nonce:
            connection.execute(PAY, [account, run.workflow_id, nonce])
        return nonce

    @dbos.transaction(isolation_level="serializable")
    async def pay_async(connection, run, account):
        with run.body_of("pay") as nonce:
            await connection.execute(PAY, [account, run.workflow_id, nonce])
        return nonce

    def step(run, name, seconds=0):
        return {name: run.saw(name, work(run, name, seconds))}

    async def step_async(run, name, seconds=0):
        return {name: run.saw(name, await work_async(run, name, seconds))}

    @app.workflow
    async def light(number):
        return await step_async(Run(), "only")

    @app.workflow
    def steps(number):
        run = Run()
        return step(run, "first", 0.1) | step(run, "second", 0.1) | step(run, "third")

    @app.workflow
    async def slow(number):
        run = Run()
        return await step_async(run, "first", 0.5) | await step_async(run, "second", 0.5)

    @app.workflow
    def payment(number):
        run = Run()
        return {"pay": run.saw("pay", pay(run, number % ACCOUNTS))} | step(run, "receipt")

    @app.workflow
    async def payment_async(number):
        run = Run()
        paid = {"pay": run.saw("pay", await pay_async(run, number % ACCOUNTS))}
        return paid | await step_async(run, "receipt")

    @app.workflow
    def sleeper(number):
        run = Run()
        before = step(run, "before")
        dbos.sleep(0.1 + number % 4 * 0.6)
        return before | step(run, "after")

    @app.workflow
    async def parent(number):
        queued = await light.options(queue="open").start_async(number)
        return {"children": [await queued.result_async(), await payment_async(number)]}

    @app.workflow
    def talker(listener_id):
        for word in ("one", "two"):
            dbos.send(listener_id, word)
        return step(Run(), "only")

    @app.workflow
    def conversation(number, letters=0):
        child = talker.options(queue="open").start(dbos.workflow_id())
        heard = [dbos.recv(timeout=None), dbos.recv(timeout=None)]
        heard += [dbos.recv("letters", timeout=None) for _ in range(letters)]
        children = [child.result()]
        extra = [dbos.recv(timeout=0), dbos.recv("letters", timeout=0)]
        return {"children": children, "heard": heard + [each for each in extra if each]}

    @app.workflow
    async def limited(number):
        return await step_async(Run(), "only", 0.15)
