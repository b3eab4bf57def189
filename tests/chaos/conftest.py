from tests.support.workers import launch_worker, ledger, spawn_worker  # noqa: F401
