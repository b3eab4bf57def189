"""Transaction steps for SQLAlchemy 2."""

from dbos_pg.contrib.sqlalchemy.transactions import transaction

__all__ = ["transaction"]
