"""Waiting on conditions, so that no test depends on how fast the machine is."""

import time


def wait_until(predicate, timeout=30):
    """Return the predicate's first true value, or fail the test after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"the condition still gives {value!r} after {timeout} s")
        time.sleep(0.01)
    return value


def wait_until_blocked(db, other_connection, timeout=30):
    """Wait until `other_connection`, busy in another thread, is waiting for a lock."""
    pid = other_connection.info.backend_pid

    def is_blocked():
        return db.execute("select pg_blocking_pids(%s) <> '{}'", [pid]).fetchone()[0]

    wait_until(is_blocked, timeout)
