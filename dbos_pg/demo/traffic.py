"""What the shop's customers do: an hour of it in seconds, and then the same at its own pace."""

import itertools
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import dbos_pg as dbos
from dbos_pg.db.connection import connect
from dbos_pg.demo import services, shop
from dbos_pg.testing.clock import set_offset

HISTORY_MINUTES = 62
# In minutes from the start of the history.
INCIDENT = range(43, 53)
RUSH = 54
# Long enough ago for its backlog to need attention.
FIRST_CAMPAIGN = 45
CAMPAIGN_EVERY = 40
CAMPAIGN_EMAILS = 400
IMPORT_EVERY = 10
IMPORT_ROWS = IMPORT_EVERY * 60 * services.IMPORT_ROWS_A_SECOND
PRICES = {"kettle": "39.90", "desk lamp": "24.50", "notebook": "4.20", "rucksack": "89.00"}
WAITING_REFUNDS = 6

Handle = dbos.WorkflowHandle[Any]


class Traffic:
    def __init__(self, app: dbos.DBOS, should_stop: Callable[[], bool]) -> None:
        self._app = app
        self._should_stop = should_stop
        self._order_numbers = itertools.count(10_001)
        self._refunds: list[str] = []
        self._last_order_id = ""

    def make_history(self, database_url: str) -> None:
        """The engine's clock starts in the past, and moves on once each minute's work is done."""
        began = time.monotonic()
        with connect(database_url) as connection:
            for minute in range(HISTORY_MINUTES):
                if self._should_stop():
                    break
                # Less the real time so far, or the minutes would drift and leave gaps in the plots.
                behind = (HISTORY_MINUTES - 1 - minute) * 60 + time.monotonic() - began
                set_offset(connection, -round(behind * 1000))
                if minute == 0:
                    self._app.launch()
                (services.incident.set if minute in INCIDENT else services.incident.clear)()
                orders = [self._order() for _ in range(_orders_in(minute))]
                self._do_chores(minute)
                for order in orders:
                    # Some are meant to fail.
                    with suppress(Exception):
                        order.result(timeout=10)
            set_offset(connection, 0)

    def keep_going(self) -> None:
        """Returns when it should stop."""
        for minute in itertools.count(HISTORY_MINUTES):
            self._do_chores(minute)
            count = _orders_in(minute)
            for _ in range(count):
                self._order()
                until = time.monotonic() + 60 / count
                while time.monotonic() < until:
                    if self._should_stop():
                        return
                    time.sleep(0.1)

    def _order(self) -> Handle:
        self._last_order_id = f"order-{next(self._order_numbers)}"
        item = random.choice(list(PRICES))
        order = shop.Order(
            _customer(),
            item,
            Decimal(PRICES[item]),
            random.choice([1, 1, 1, 2, 3]),
            random.choice(["standard", "standard", "express", "pickup"]),
        )
        return shop.place_order.options(
            workflow_id=self._last_order_id, queue="orders", attributes={"customer": order.customer}
        ).start(order)

    def _do_chores(self, minute: int) -> None:
        if minute % 5 == 1:
            self._refund()
        if minute >= FIRST_CAMPAIGN and (minute - FIRST_CAMPAIGN) % CAMPAIGN_EVERY == 0:
            emails = [(_customer(), "New this week") for _ in range(CAMPAIGN_EMAILS)]
            shop.send_newsletter.options(queue="emails").start_many(emails)
        since_history = minute - HISTORY_MINUTES
        if since_history >= 0 and since_history % IMPORT_EVERY == 0:
            name = f"products-{since_history // IMPORT_EVERY + 1}"
            shop.import_products.options(workflow_id=f"import-{name}", queue="imports").start(
                f"{name}.csv", IMPORT_ROWS
            )

    def _refund(self) -> None:
        self._refunds.append(f"refund-{self._last_order_id}")
        shop.approve_refund.options(workflow_id=self._refunds[-1]).start(
            self._last_order_id,
            Decimal(random.choice(list(PRICES.values()))),
            random.choice(["damaged", "late", "wrong size"]),
        )
        if len(self._refunds) > WAITING_REFUNDS:
            # The visitor may have deleted it.
            with suppress(dbos.WorkflowNotFound):
                self._app.send(self._refunds.pop(0), random.random() < 0.8, "decision")


def _orders_in(minute: int) -> int:
    """Few in the history, where each delays the start, and more towards the present."""
    usual = 3.5 + math.sin(minute / 7) + min(max(minute - RUSH, 0), 16) / 2
    return max(round(random.gauss(usual, 0.8)), 1)


def _customer() -> str:
    return f"c{random.randint(100, 999)}"
