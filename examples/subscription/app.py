"""A subscription: a trial, a bill each month, a change of plan, and a cancel that refunds.

Run `dbos-pg worker examples.subscription.app:app`, and then in psql:

    select dbos.enqueue('subscription', '["Ada", "basic"]', workflow_id => 'ada');
    call dbos.ask_workflow('ada', '"pro"', 'plan');
    select dbos.request_cancel('ada', grace => '1 day');
"""

import calendar
from datetime import datetime, timedelta

import dbos_pg as dbos

app = dbos.DBOS("subscriptions", strict=True)

TRIAL = timedelta(days=14)
CENTS = {"basic": 900, "pro": 2900}


@dbos.step(max_attempts=5)
def charge(customer: str, cents: int) -> int:
    print(f"Charged {customer} {cents} cents, with key {dbos.idempotency_key()}", flush=True)
    return cents


@dbos.step(max_attempts=5)
def refund(customer: str, cents: int) -> None:
    print(f"Refunded {customer} {cents} cents, with key {dbos.idempotency_key()}", flush=True)


@app.workflow
def subscription(customer: str, plan: str, anchor: datetime | None = None, month: int = 0) -> None:
    """Each generation is one period, and month 0 is the trial. `anchor` is the trial's end."""
    anchor = anchor or dbos.now() + TRIAL
    starts, ends = months_after(anchor, month - 1), months_after(anchor, month)
    paid = charge(customer, CENTS[plan]) if month else 0
    try:
        plan = take_changes_of_plan(plan, ends)
    except dbos.CancelRequested:
        if unused := round(paid * max((ends - dbos.now()) / (ends - starts), 0)):
            refund(customer, unused)
        raise
    dbos.continue_as_new(customer, plan, anchor, month + 1)


def take_changes_of_plan(plan: str, until: datetime) -> str:
    while request := dbos.recv_request("plan", max(until - dbos.now(), timedelta())):
        # Anyone can send any JSON, and a list is no key of a dict.
        if request.value in list(CENTS):
            plan = request.value
            request.reply(f"{plan} from {until:%Y-%m-%d}")
        else:
            request.reject(ValueError(f"there is no plan {request.value!r}"))
    return plan


def months_after(anchor: datetime, months: int) -> datetime:
    """Counted from the anchor, so that the 31st comes back after a short month."""
    year, index = divmod(anchor.year * 12 + anchor.month - 1 + months, 12)
    day = min(anchor.day, calendar.monthrange(year, index + 1)[1])
    return anchor.replace(year=year, month=index + 1, day=day)
