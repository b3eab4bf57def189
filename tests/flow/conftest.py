from tests.sql.conftest import connect, other, rival, worker
from tests.support.workers import ledger, spawn_worker

__all__ = ["connect", "ledger", "other", "rival", "spawn_worker", "worker"]
