"""For mypy, which also reports an `ignore` that is not needed."""

from typing import assert_type

from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session

from dbos_pg.contrib import django
from dbos_pg.contrib.sqlalchemy import transaction


@transaction
def book(session: Session, amount: int) -> str:
    return ""


@transaction(sessionmaker=async_sessionmaker())
async def book_async(session: AsyncSession, amount: int) -> str:
    return ""


@django.transaction(using="default")
def book_in_django(amount: int) -> str:
    return ""


class Books:
    @transaction
    def book(self, session: Session, amount: int) -> str:
        return ""


async def use() -> None:
    assert_type(book(1), str)
    assert_type(await book_async(1), str)
    assert_type(book_async.start(1).result(), str)
    assert_type(Books().book(1), str)
    assert_type(book_in_django.start(1).result(), str)
    book("one")  # type: ignore[arg-type]
    book_in_django("one")  # type: ignore[arg-type]
