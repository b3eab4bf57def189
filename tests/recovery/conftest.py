import pytest

from tests.recovery.orders import Orders
from tests.support.workers import launch_worker, ledger, spawn_worker

__all__ = ["launch_worker", "ledger", "spawn_worker"]


@pytest.fixture
def orders(database_url, ledger):
    return Orders(database_url, ledger)
