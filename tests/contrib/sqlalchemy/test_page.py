from sqlalchemy import make_url, orm
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

from tests.docs.conftest import open_page, psql  # noqa: F401


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    balance: orm.Mapped[int]


def test_the_page(app, db, database_url, open_page):  # noqa: F811
    db.execute("create table accounts (id serial primary key, balance integer)")
    page = open_page(
        "sqlalchemy.md",
        Account=Account,
        Session=orm.Session,
        AsyncSession=AsyncSession,
        async_sessionmaker=async_sessionmaker,
        engine=create_async_engine(make_url(database_url).set(drivername="postgresql+psycopg")),
        notify=app.workflow(name="notify")(lambda account_id: None),
    )
    page.run("def debit(")
    page.run("def open_account(")

    @app.workflow
    def pay():
        return page.names["debit"](page.names["open_account"].start(100).result(), 30)

    app.queue("mail")
    with app:
        assert pay() == 70
    assert db.execute("select balance from accounts").fetchall() == [(70,)]
    assert db.execute("select from dbos.workflows where queue_name = 'mail'").rowcount == 1
