"""A database as a managed service might give it: no superuser, and defaults unlike Postgres's."""

import psycopg
from psycopg import sql

from dbos_pg.devserver.server import SUPERUSER

OWNER = "awkward_owner"
# Each setting's awkward value, and its plain one.
_SETTINGS = {
    "default_transaction_isolation": ("serializable", "'read committed'"),
    "timezone": ("'Pacific/Chatham'", "'UTC'"),
    "search_path": ("public, dbos, pg_catalog", "public"),
    "datestyle": ("sql, dmy", "iso, mdy"),
    "intervalstyle": ("sql_standard", "postgres"),
    "standard_conforming_strings": ("off", "on"),
}


def make_awkward(server, database):
    """Hand the database to OWNER, and give OWNER's URL. The superuser keeps plain settings."""
    name = sql.Identifier(database).as_string()
    url = server.url(database)
    with psycopg.connect(url, autocommit=True) as db:
        if not db.execute("select to_regrole(%s)", [OWNER]).fetchone()[0]:
            db.execute(f"create role {OWNER} login")
        db.execute(f"alter database {name} owner to {OWNER}")
        for setting, (awkward, plain) in _SETTINGS.items():
            db.execute(f"alter database {name} set {setting} = {awkward}")
            db.execute(f"alter role {SUPERUSER} in database {name} set {setting} = {plain}")
        # Tests make the application's own tables as the superuser.
        for kind in ("tables", "sequences"):
            db.execute(f"alter default privileges in schema public grant all on {kind} to {OWNER}")
    return url.replace(f"//{SUPERUSER}@", f"//{OWNER}@")


def as_superuser(url):
    return url.replace(f"//{OWNER}@", f"//{SUPERUSER}@")
