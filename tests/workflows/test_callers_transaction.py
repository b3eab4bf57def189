"""Enqueueing on the caller's connection, with each library that people bring."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, nullcontext

import django.db
import psycopg
import pytest
import sqlalchemy
from django.conf import settings
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import dbos_pg as dbos
from tests.workflows.helpers import column, count_workflows

INSERT = "insert into orders default values"


class Abort(Exception):
    pass


@contextmanager
def psycopg_transaction(url):
    with psycopg.connect(url) as connection:
        yield connection, connection.execute


@contextmanager
def customised_psycopg_transaction(url):
    with psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as connection:
        yield connection, connection.execute


def make_engine(create, url):
    return create(
        "postgresql+psycopg://",
        connect_args=psycopg.conninfo.conninfo_to_dict(url),
        poolclass=sqlalchemy.NullPool,
    )


@contextmanager
def sqlalchemy_connection(url):
    # No begin(): commit() does nothing unless SQLAlchemy knows that a transaction has begun.
    with make_engine(sqlalchemy.create_engine, url).connect() as connection:
        yield connection, connection.exec_driver_sql
        connection.commit()


@contextmanager
def sqlalchemy_session(url):
    with Session(make_engine(sqlalchemy.create_engine, url)) as session:
        yield session, lambda query: session.execute(sqlalchemy.text(query))
        session.commit()


@contextmanager
def django_connection(url):
    if not settings.configured:
        settings.configure(
            LOGGING_CONFIG=None, DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}}
        )
        django.setup()
    options = psycopg.conninfo.conninfo_to_dict(url)
    django.db.connection.settings_dict.update(NAME=options.pop("dbname"), OPTIONS=options)
    try:
        yield django.db.connection
    finally:
        django.db.connection.close()


@contextmanager
def django_atomic(url):
    with django_connection(url) as connection, django.db.transaction.atomic():
        yield connection, lambda query: connection.cursor().execute(query)


@asynccontextmanager
async def async_psycopg_transaction(url):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        yield connection, connection.execute


@asynccontextmanager
async def async_sqlalchemy_connection(url):
    async with make_engine(create_async_engine, url).connect() as connection:
        yield connection, connection.exec_driver_sql
        await connection.commit()


@asynccontextmanager
async def async_sqlalchemy_session(url):
    async with AsyncSession(make_engine(create_async_engine, url)) as session:
        yield session, lambda query: session.execute(sqlalchemy.text(query))
        await session.commit()


@pytest.fixture(autouse=True)
def _shop(db, app, echo):
    db.execute("create table orders (id serial)")
    app.launch()


@pytest.mark.parametrize(
    "transaction",
    [
        psycopg_transaction,
        customised_psycopg_transaction,
        sqlalchemy_connection,
        sqlalchemy_session,
        django_atomic,
    ],
)
def test_an_enqueue_shares_the_fate_of_the_transaction(db, database_url, echo, transaction):
    def enqueue(connection, **options):
        return echo.options(queue="orders", connection=connection, **options).start("100%s")

    def enqueue_and_abort():
        with transaction(database_url) as (connection, _):
            enqueue(connection)
            raise Abort

    with pytest.raises(Abort):
        enqueue_and_abort()
    with transaction(database_url) as (connection, _):
        alone = enqueue(connection)
        assert count_workflows(db) == 0
    assert alone.result() == "100%s"

    with transaction(database_url) as (connection, execute):
        execute(INSERT)
        holder = enqueue(connection, deduplication_id="d")
        with pytest.raises(dbos.QueueDeduplicated):
            enqueue(connection, deduplication_id="d")
        with pytest.raises(dbos.InvalidArgument):
            enqueue(connection, priority=0)
        execute(INSERT)
    assert holder.result() == "100%s"
    assert column(db, "select count(*) from orders") == [2]


@pytest.mark.parametrize(
    "transaction",
    [async_psycopg_transaction, async_sqlalchemy_connection, async_sqlalchemy_session],
)
def test_an_async_enqueue_shares_the_fate_of_the_transaction(db, database_url, echo, transaction):
    def enqueue(connection, **options):
        return echo.options(queue="orders", connection=connection, **options).start_async("tea")

    async def enqueue_and_abort():
        async with transaction(database_url) as (connection, _):
            await enqueue(connection)
            raise Abort

    async def main():
        with pytest.raises(Abort):
            await enqueue_and_abort()
        async with transaction(database_url) as (connection, _):
            alone = await enqueue(connection)
            assert count_workflows(db) == 0
        assert await alone.result_async() == "tea"

        async with transaction(database_url) as (connection, execute):
            await execute(INSERT)
            holder = await enqueue(connection, deduplication_id="d")
            with pytest.raises(dbos.QueueDeduplicated):
                await enqueue(connection, deduplication_id="d")
            with pytest.raises(dbos.InvalidArgument, match="_async"):
                echo.options(connection=connection).start()
            await execute(INSERT)
        assert await holder.result_async() == "tea"

    asyncio.run(main())
    assert column(db, "select count(*) from orders") == [2]


def test_in_autocommit_mode_an_enqueue_commits_by_itself(db, database_url, echo, client):
    for opened in (nullcontext(db), django_connection(database_url)):
        with opened as connection:
            assert echo.options(connection=connection).start("tea").result() == "tea"
            with pytest.raises(dbos.InvalidArgument):
                client.enqueue("echo", workflow_id="", connection=connection)
            assert client.enqueue("echo", "jam", connection=connection).result() == "jam"


def test_a_call_that_would_wait_for_its_own_commit_is_refused(db, connect, echo):
    with connect(autocommit=False) as connection:
        with pytest.raises(dbos.InvalidArgument, match="start"):
            echo.options(connection=connection)()
        assert count_workflows(connection) == 0
