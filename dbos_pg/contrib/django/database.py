"""The database of `DATABASES` that holds the workflows."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import psycopg
from asgiref.sync import sync_to_async
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from psycopg.conninfo import make_conninfo

import dbos_pg as dbos
from dbos_pg.contrib.django.settings import setting

T = TypeVar("T")


class DjangoDatabase(dbos.ConnectionSource):
    def url(self) -> str:
        with closing(connections.create_connection(_own_connection().alias)) as connection:
            _refuse_real_database(connection)
            if is_under_test():
                # Test runners refuse this in a test that may make no queries.
                connection.ensure_connection()
            given = connection.get_connection_params()
        known = {each.keyword.decode() for each in psycopg.pq.Conninfo.get_defaults()}
        given = {key: value for key, value in given.items() if key in known}
        if role := connection.settings_dict["OPTIONS"].get("assume_role"):
            others = given.get("options", os.environ.get("PGOPTIONS", ""))
            escaped = re.sub(r"[\s\\]", r"\\\g<0>", role)
            given["options"] = f"{others} -c role={escaped}"
        return make_conninfo(**given)

    def in_transaction(self) -> bool:
        connection = _own_connection()
        if connection.connection is None:
            return bool(connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"])
        return not connection.autocommit

    @contextmanager
    def lend(self) -> Iterator[psycopg.Connection[Any]]:
        connection = _own_connection()
        connection.validate_no_broken_transaction()
        _refuse_real_database(connection)
        # This connects, checks its health, and is refused in a test that may make no queries.
        connection.cursor().close()
        try:
            # This is also how Django learns that a connection has died.
            with connection.wrap_database_errors:
                yield connection.connection
        except dbos.SchemaError:
            raise dbos.SchemaError(
                f"dbos_pg is not installed in database {connection.alias!r}. "
                "Run `manage.py migrate`."
            ) from None

    async def to_thread(self, function: Callable[[], T]) -> T:
        return await sync_to_async(function)()


def find_fault() -> str | None:
    """Why the workflows cannot live in the database that the settings name."""
    if (alias := setting("DATABASE")) not in connections:
        return f"DBOS['DATABASE'] is {alias!r}, which DATABASES lacks."
    connection = connections[alias]
    if connection.vendor != "postgresql":
        return (
            f"dbos_pg needs PostgreSQL, and DATABASES[{alias!r}] is {connection.display_name}. "
            "Change it, or name another alias in DBOS = {'DATABASE': ...}."
        )
    if connection.Database is not psycopg:
        return (
            f"dbos_pg needs psycopg 3, and DATABASES[{alias!r}] uses "
            f"{connection.Database.__name__}."
        )
    return None


def check_database(**kwargs: object) -> list[Any]:
    return [checks.Error(fault, id="dbos_pg.E001")] if (fault := find_fault()) else []


def is_under_test() -> bool:
    """True between Django's `setup_test_environment` and its teardown."""
    utils = sys.modules.get("django.test.utils")
    return utils is not None and hasattr(utils._TestState, "saved_data")


def _refuse_real_database(connection: Any) -> None:
    """A runner makes no test database if no test asks for one, and leaves the settings alone."""
    name, test = connection.settings_dict["NAME"] or "", connection.settings_dict["TEST"]
    if is_under_test() and not name.startswith(test["NAME"] or "test_"):
        raise dbos.InvalidArgument(
            f"a test may not use workflows in {name!r}, which is not a test database: use Django's "
            f"TestCase or @pytest.mark.django_db, with {connection.alias!r} among its databases"
        )


def _own_connection() -> Any:
    if fault := find_fault():
        raise ImproperlyConfigured(fault)
    return connections[setting("DATABASE")]
