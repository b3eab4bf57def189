"""What it costs to make a SQLAlchemy session's work a step."""

import math
import time
from functools import partial

import psycopg
from sqlalchemy import create_engine, orm
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

import dbos_pg as dbos
from bench.harness import Comparison, Workload, expect
from dbos_pg.contrib.sqlalchemy import transaction
from dbos_pg.db.installer import install

SIZE, WARM_UP = 2000, 20


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    balance: orm.Mapped[int]


class Entry(Base):
    __tablename__ = "entry"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    amount: orm.Mapped[int]


def book(session: orm.Session) -> None:
    session.get(Account, 1).balance += 1
    session.add(Entry(amount=1))


async def book_async(session: AsyncSession) -> None:
    (await session.get(Account, 1)).balance += 1
    session.add(Entry(amount=1))


def measure(is_async: bool, url: str, scale: float) -> dict[str, float]:
    """The two take turns in one workflow, so that the machine's drift favours neither."""
    count = math.ceil(SIZE * scale)
    engine_url = "postgresql+psycopg://" + url.partition("://")[2]
    engine, async_engine = create_engine(engine_url), create_async_engine(engine_url)
    sessions, async_sessions = orm.sessionmaker(engine), async_sessionmaker(async_engine)
    step = transaction(sessionmaker=sessions)(book)
    step_async = transaction(sessionmaker=async_sessions)(book_async)
    turns: list[tuple[float, float, float]] = []
    app = dbos.DBOS("bench", database_url=url)

    @app.workflow
    def take_turns() -> None:
        for _ in range(WARM_UP + count):
            first = time.perf_counter()
            with sessions.begin() as session:
                book(session)
            second = time.perf_counter()
            step()
            turns.append((first, second, time.perf_counter()))

    own_commits: list[float] = []

    @dbos.step
    async def commit_async() -> None:
        started = time.perf_counter()
        async with async_sessions.begin() as session:
            await book_async(session)
        own_commits.append(time.perf_counter() - started)

    @app.workflow
    async def take_turns_async() -> None:
        for _ in range(WARM_UP + count):
            # An async body may await only durable calls, so the step times its own work.
            await commit_async()
            second = time.perf_counter()
            await step_async()
            turns.append((second - own_commits[-1], second, time.perf_counter()))
        await dbos.run_step_async("dispose", async_engine.dispose)

    with psycopg.connect(url, autocommit=True) as db:
        install(db)
        Base.metadata.create_all(engine)
        db.execute("insert into account values (1, 0)")
        with app:
            (take_turns_async if is_async else take_turns).start().result()
        engine.dispose()
        [(balance,)] = db.execute("select balance from account")
    expect("commits", balance, 2 * (WARM_UP + count))
    return {
        "own commit": sum(second - first for first, second, _ in turns[WARM_UP:]) / count * 1e6,
        "step": sum(last - second for _, second, last in turns[WARM_UP:]) / count * 1e6,
    }


SESSIONS = Workload(
    title="a SQLAlchemy session reads a row, updates it and adds another",
    unit="µs a transaction",
    contenders={"sync": partial(measure, False), "async": partial(measure, True)},
    comparisons=[
        Comparison(f"{kind}, step", f"{kind}, own commit", at_most=1.5)
        for kind in ("sync", "async")
    ],
)
