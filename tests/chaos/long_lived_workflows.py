"""Workflows that continue as new, ask each other, and clean up when they are cancelled."""

import asyncio
from contextlib import suppress

import dbos_pg as dbos
from tests.chaos.steps import ACCOUNTS, Run, dawdle, pay, pay_async, work

# The sender does not wait after these, so they race the end of a generation.
SENT = ("m1", "m2", "m4", "m5")
MESSAGES = tuple(f"m{number}" for number in range(7))
ASKED = tuple(each for each in MESSAGES if each not in SENT)
MESSAGES_A_GENERATION = 2
BOOKED = ("flight", "hotel", "car")
GRACE = 3600


def declare_long_lived_workflows(app, ledger):
    _declare_actors(app, ledger)
    _declare_bookings(app, ledger)


def _declare_actors(app, ledger):
    """An actor runs a step for each message, and replies with that step's nonce."""

    @app.workflow
    def actor(number, output=None):
        run, output = Run(ledger), output or {"handled": []}
        for _ in range(MESSAGES_A_GENERATION):
            request = dbos.recv_request(timeout=None)
            name = request.value
            output["handled"].append(name)
            output[name] = run.saw(name, work(run, name, 0))
            request.reply(output[name])
            if name == MESSAGES[-1]:
                return output
        return dbos.continue_as_new(number, output)

    @app.workflow
    async def actor_async(number, output=None):
        run, output = Run(ledger), output or {"handled": []}

        async def handle(request):
            name = request.value
            output["handled"].append(name)
            output[name] = run.saw(name, await dawdle(run, name, 0.02))
            await request.reply_async(output[name])

        await handle(await dbos.recv_request_async(timeout=None))
        while MESSAGES[-1] not in output:
            # It may take a message that the body never hears of.
            listening = asyncio.create_task(dbos.recv_request_async(timeout=None))
            await dbos.sleep_async(0)
            if not listening.done():
                dbos.continue_as_new(number, output)
            await handle(listening.result())
        return output

    @app.workflow
    def dialogue(number):
        child = (actor, actor_async)[number % 2].options(queue="open").start(number)
        replies = {}
        for name in MESSAGES:
            if name in SENT:
                dbos.send(child.workflow_id, name)
            else:
                replies[name] = dbos.ask(child.workflow_id, name, timeout=None)
        return {"children": [child.result()], "replies": replies}


def _declare_bookings(app, ledger):
    """A booking undoes the steps that it knows of, and pays one refund."""

    @app.workflow
    def booking(number):
        run, booked = Run(ledger), []
        try:
            for name in BOOKED:
                run.saw(name, work(run, name, 0.1))
                booked.append(name)
            dbos.recv(timeout=None)
        except dbos.CancelRequested:
            for name in booked:
                run.saw(f"undo:{name}", work(run, f"undo:{name}", 0.05))
            run.saw("pay", pay(run, number % ACCOUNTS))
            raise

    @app.workflow
    async def booking_async(number):
        run, booked = Run(ledger), []

        async def book(*names):
            for name in names:
                run.saw(name, await dawdle(run, name, 0.2))
                booked.append(name)

        try:
            await asyncio.gather(book(*BOOKED[:2]), book(*BOOKED[2:]))
            await dbos.recv_async(timeout=None)
        except dbos.CancelRequested:
            for name in booked:
                run.saw(f"undo:{name}", await dawdle(run, f"undo:{name}", 0.1))
            run.saw("pay", await pay_async(run, number % ACCOUNTS))
            raise

    @app.workflow
    def canceller(number):
        child = (booking, booking_async)[number % 2].options(queue="open").start(number)
        # It finds the booking queued, at work or suspended.
        dbos.sleep((0, 0.1, 0.2, 0.3, 1.2)[number % 5])
        child.cancel(grace=GRACE)
        with suppress(dbos.AwaitedWorkflowCancelled):
            child.result()
        return {"children": [None]}
