"""Django is configured once a process, so each scenario runs in a process of its own."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def tables(db):
    db.execute("""
        create table account (id integer primary key, balance integer not null);
        create table entry (
            id serial primary key,
            text text not null unique,
            account_id integer references account deferrable initially deferred
        );
        insert into account values (1, 0)
    """)


@pytest.fixture
def python(spawn, tables, database_url):
    def python(*arguments, **environment):
        environment = {"DBOS_DATABASE_URL": database_url, **environment}
        return spawn(sys.executable, *arguments, cwd=ROOT, env=environment)

    return python
