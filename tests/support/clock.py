"""Skewing or advancing the clock of one test's database."""

from datetime import timedelta

from dbos_pg.testing.clock import set_offset


def set_clock_offset(db, offset):
    """Run the engine's clock `offset` ahead of the real one, or behind it. Leases ignore it."""
    set_offset(db, offset // timedelta(milliseconds=1))
