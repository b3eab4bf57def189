"""The mix. Each workflow returns the nonces of its steps and the messages that it received."""

import os

import dbos_pg as dbos
from tests.chaos.concurrent_workflows import declare_concurrent_workflows
from tests.chaos.long_lived_workflows import declare_long_lived_workflows
from tests.chaos.steps import ACCOUNTS, Run, charge, pay, pay_async, work, work_async

APPLICATION = "chaos"
# The exit code of a worker that a workflow has killed.
KILLED = 77
CONCURRENCY, WORKER_CONCURRENCY, PARTITION_CONCURRENCY = 4, 2, 1
RATE_LIMIT = dbos.RateLimit(10, 1)
QUEUES = {
    "open": {},
    "narrow": {"concurrency": CONCURRENCY, "worker_concurrency": WORKER_CONCURRENCY},
    "keyed": {"partition_concurrency": PARTITION_CONCURRENCY},
    "paced": {"rate_limit": RATE_LIMIT},
}


def declare_workflows(app, ledger, is_released=False):
    for name, limits in QUEUES.items():
        app.queue(name, **limits)

    def step(run, name, seconds=0):
        return {name: run.saw(name, work(run, name, seconds))}

    async def step_async(run, name, seconds=0):
        return {name: run.saw(name, await work_async(run, name, seconds))}

    @app.workflow
    async def light(number):
        return await step_async(Run(ledger), "only")

    @app.workflow
    def steps(number):
        run = Run(ledger)
        return step(run, "first", 0.1) | step(run, "second", 0.1) | step(run, "third")

    @app.workflow
    async def slow(number):
        run = Run(ledger)
        return await step_async(run, "first", 0.5) | await step_async(run, "second", 0.5)

    @app.workflow
    def sleeper(number):
        run = Run(ledger)
        before = step(run, "before")
        dbos.sleep(0.1 + number % 4 * 0.6)
        return before | step(run, "after")

    @app.workflow
    def talker(listener_id):
        for word in ("one", "two"):
            dbos.send(listener_id, word)
        return step(Run(ledger), "only")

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
        return await step_async(Run(ledger), "only", 0.15)

    # The released code refuses concurrent bodies, and fails transactions in a read-only spell.
    if is_released:
        return

    @app.workflow
    def payment(number):
        run = Run(ledger)
        return {"pay": run.saw("pay", pay(run, number % ACCOUNTS))} | step(run, "receipt")

    @app.workflow
    async def payment_async(number):
        run = Run(ledger)
        paid = {"pay": run.saw("pay", await pay_async(run, number % ACCOUNTS))}
        return paid | await step_async(run, "receipt")

    @app.workflow
    async def parent(number):
        queued = await light.options(queue="open").start_async(number)
        return {"children": [await queued.result_async(), await payment_async(number)]}

    @app.workflow(max_recovery_attempts=3)
    def killer(number):
        dbos.run_step("exit", os._exit, KILLED)

    @app.workflow
    def declined(number):
        run = Run(ledger)
        reserved = step(run, "reserve")
        return reserved | {"charge": run.saw("charge", charge(run, ledger.directory))}

    declare_concurrent_workflows(app, ledger, talker)
    declare_long_lived_workflows(app, ledger)
