"""The shop's workflows, queues and schedules."""

import sys
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Literal

import dbos_pg as dbos
from dbos_pg.demo import services

WAREHOUSES = ("north", "south", "harbour")


@dataclass
class Order:
    customer: str
    item: str
    price: Decimal
    quantity: int = 1
    shipping: Literal["standard", "express", "pickup"] = "standard"
    is_gift: bool = False
    deliver_on: date | None = None
    note: str | None = None


@dbos.workflow
def place_order(order: Order) -> dict[str, str]:
    """Reserves stock while it scores the risk, charges the card, and ships the order."""
    stock = services.reserve_stock.start(order.item, order.quantity)
    risk = services.score_risk.start(order.customer)
    stock.result()
    risk.result()
    charge = services.charge_card(order.customer, order.price * order.quantity)
    shipment = ship_order.start(str(dbos.workflow_id()), order.shipping)
    services.send_email(order.customer, "Your receipt")
    tracking = shipment.result()
    dbos.set_event("tracking", tracking)
    return {"charge": charge, "tracking": tracking}


@dbos.workflow
def ship_order(order_id: str, shipping: str = "standard") -> str:
    """Packs a parcel and books its courier."""
    return services.book_courier(order_id, services.pack_parcel(order_id), shipping)


@dbos.workflow
def approve_refund(order_id: str, amount: Decimal, reason: str = "damaged") -> str:
    """Waits up to three days for true or false on the topic `decision`, by a send or an ask."""
    dbos.set_event("question", f"Refund {amount} for {order_id} ({reason})? Send true or false.")
    while request := dbos.recv_request("decision", timeout=timedelta(days=3)):
        if isinstance(request.value, bool):
            outcome = f"paid: {services.pay_back(order_id, amount)}" if request.value else "refused"
            request.reply(outcome)
            return outcome
        request.reject(ValueError("a decision is true or false, as JSON"))
    return "expired"


@dbos.workflow
def import_products(file: str, rows: int = 20_000) -> int:
    """Loads a supplier's file, and reports its progress on the stream `log`."""
    dbos.set_event("file", {"name": file, "rows": rows})
    loaded = services.load_rows(file, rows)
    dbos.close_stream("log")
    return loaded


@dbos.workflow
def send_newsletter(customer: str, subject: str) -> str:
    """Sends one email of a campaign. The queue `emails` keeps to the provider's rate limit."""
    return services.send_email(customer, subject)


@dbos.workflow
def sync_stock(scheduled_time: datetime, context: None = None) -> int:
    """Counts the stock of every warehouse at once."""
    counts = [services.count_stock.start(warehouse) for warehouse in WAREHOUSES]
    return sum(count.result() for count in counts)


@dbos.workflow
def sales_report(scheduled_time: datetime, period: str) -> str:
    """Mails the sales figures."""
    return services.send_email("finance", f"The {period} sales, {scheduled_time:%Y-%m-%d %H:%M}")


def create_shop(database_url: str) -> dbos.DBOS:
    app = dbos.DBOS("shop", database_url, version="2.4.1", shutdown_timeout=2)
    app.register(sys.modules[__name__])
    app.queue("orders", concurrency=50)
    app.queue("imports", concurrency=2)
    app.queue("emails", concurrency=4, rate_limit=dbos.RateLimit(10, 60))
    app.schedule("sync-stock", sync_stock, "*/5 * * * *", overlap="skip")
    app.schedule("hourly-sales", sales_report, "0 * * * *", context="hourly")
    app.schedule("daily-sales", sales_report, "30 6 * * *", context="daily")
    return app
