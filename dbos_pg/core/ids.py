"""Generated workflow ids."""

import os
import time


def new_id() -> str:
    """A version 7 UUID, as dbos._new_id() makes them, and for the same reason."""
    milliseconds, microseconds = divmod(time.time_ns() // 1000, 1000)
    tail = int.from_bytes(os.urandom(8)) >> 2 | 1 << 63
    digits = f"{milliseconds:012x}7{microseconds * 4:03x}{tail:016x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
