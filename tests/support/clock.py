"""Skewing or advancing the clock of one test's database."""

from datetime import timedelta

from psycopg import sql

_REPLACE_OFFSET = sql.SQL("""
    create or replace function dbos._clock_offset_ms() returns bigint
    language sql stable as $$ select ({})::bigint $$
""")


def set_clock_offset(db, offset):
    """Run the engine's clock `offset` ahead of the real one, or behind it. Leases ignore it."""
    db.execute(_REPLACE_OFFSET.format(offset // timedelta(milliseconds=1)))
    # Timers that were set by the old clock are now wrong.
    db.execute("select pg_notify('dbos_pg_control', 'clock'), pg_notify('dbos_pg_work', '')")
