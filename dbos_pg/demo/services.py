"""The shop's steps. They stand in for other systems, and only take time or fail."""

import random
import threading
import time
from decimal import Decimal

import dbos_pg as dbos

IMPORT_ROWS_A_SECOND = 400

# While it is set, services fail. So a retry from the dashboard succeeds afterwards.
incident = threading.Event()
# Once it is set, long steps give up, so that Ctrl-C need not wait for them.
closing = threading.Event()


class GatewayTimeout(Exception):
    pass


class CardDeclined(Exception):
    pass


def _respond_in(milliseconds: float) -> None:
    time.sleep(milliseconds / 1000 * min(random.lognormvariate(0, 0.4), 3))


@dbos.step
def reserve_stock(item: str, quantity: int) -> str:
    _respond_in(14)
    return f"{quantity} x {item} in aisle {random.randint(1, 24)}"


@dbos.step
def score_risk(customer: str) -> float:
    _respond_in(20)
    return round(random.betavariate(1, 12), 3)


@dbos.step(
    max_attempts=3,
    retry_interval=0.01,
    should_retry=lambda error: isinstance(error, GatewayTimeout),
)
def charge_card(customer: str, amount: Decimal) -> str:
    _respond_in(12)
    if random.random() < (0.85 if incident.is_set() else 0.03):
        raise GatewayTimeout(f"payments.example gave no answer for request {_reference('req')}")
    if random.random() < 0.03:
        raise CardDeclined(f"the card of {customer} was declined for {amount}: insufficient funds")
    return _reference("ch")


@dbos.step
def pack_parcel(order_id: str) -> float:
    _respond_in(6)
    return round(random.uniform(0.2, 9), 1)


@dbos.step
def book_courier(order_id: str, kilograms: float, shipping: str) -> str:
    _respond_in(8)
    if incident.is_set() and random.random() < 0.6:
        raise ConnectionError("courier.example answered 503 Service Unavailable")
    return _reference("trk")


@dbos.step
def send_email(customer: str, subject: str) -> str:
    _respond_in(5)
    return _reference("msg")


@dbos.step
def pay_back(order_id: str, amount: Decimal) -> str:
    _respond_in(15)
    return _reference("re")


@dbos.step
def count_stock(warehouse: str) -> int:
    _respond_in(15)
    return random.randint(8_000, 12_000)


@dbos.step(progress_type=dict[str, int], stall_timeout=60)
def load_rows(file: str, total: int) -> int:
    status = dbos.step_status()
    done = status.progress["rows"] if status and status.progress else 0
    while done < total:
        if closing.wait(1):
            raise InterruptedError("the demo is closing")
        done = min(done + IMPORT_ROWS_A_SECOND, total)
        dbos.report_progress({"rows": done, "of": total})
        dbos.write_stream("log", f"{file}: loaded {done:,} of {total:,} rows")
    return done


def _reference(prefix: str) -> str:
    return f"{prefix}_{random.getrandbits(40):010x}"
