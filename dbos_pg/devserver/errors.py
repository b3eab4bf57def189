from dbos_pg.errors import DBOSError


class DevServerError(DBOSError):
    """A private Postgres server could not be found or started."""
