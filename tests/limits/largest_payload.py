"""Run by test_payload_limits.py, in a process of its own so that its memory can be capped."""

import resource

import pytest

import dbos_pg as dbos

LIMIT = 64 << 20
CAP = 1 << 30

resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
app = dbos.DBOS("shop")


@app.workflow
def produce(size):
    return "x" * (size - len('""'))


with app:
    assert len(produce(LIMIT)) == LIMIT - 2
    over = "x" * (LIMIT - 1)
    for attempt in [
        lambda: produce(LIMIT + 1),
        lambda: produce(over),
        lambda: app.send("w", over),
        lambda: app.create_schedule("s", "produce", "0 0 1 1 *", context=over),
        # Small in memory, and 64 GiB as text.
        lambda: app.send("w", [over[: LIMIT // 2]] * 2048),
    ]:
        with pytest.raises(dbos.SerializationError, match="64 MiB"):
            attempt()
