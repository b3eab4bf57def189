"""A database's password reaches no error, traceback, log or page."""

import logging
import sys
import traceback

import pytest

import dbos_pg as dbos
from dbos_pg.cli import main
from tests.support import wait_until
from tests.ui.helpers import open_dashboard

PASSWORD = "hunter2"

# These are refused before any connection is tried.
MALFORMED = [
    "postgresql://me:{}",
    "postgresql://me:{}@[/shop",
    "postgresql://me:{}%zz@/shop",
    "postgresql://me:{}%00@/shop",
    "postgresql://me:{}\ud800@/shop",
    "postgresql://me:a@{}@/shop",
    "postgresql://me:{}/a@/shop",
    "postgresql://me:1/{}@/shop",
    "postgresql://me:a@{}/b@/shop",
    "postgresql:///me:{}@/shop",
    "postgresql://me@/shop&password={}",
    "postgresql://me@/shop?sslmode=disable;password={}",
    "postgres:/me:{}@/shop",
    "'postgresql://me:{}@/shop'",
    "DATABASE_URL=postgresql://me:{}@/shop",
    "jdbc:postgresql:///shop?password={}",
    "mysql://me:{}@/shop",
    "password=two {}",
    "host=/nonexistent;user=me;Password={}",
    "dbname=postgresql://me:{}@/shop",
]


def told(attempt, error):
    with pytest.raises(error) as raised:
        attempt()
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("shape", MALFORMED, ids=ascii)
def test_a_malformed_url_is_refused_without_being_quoted(shape):
    url = shape.format(PASSWORD)
    for open_with in (dbos.Client, open_dashboard):
        text = told(lambda open_with=open_with: open_with(url), dbos.InvalidArgument)
        assert "database_url" in text
        assert PASSWORD not in text


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a%40b%2Fc@/shop%40home",
        "postgresql:///shop?user=me@home&password=a/b@c",
        "user=me password='a://b@c password=d'",
    ],
)
def test_a_well_formed_url_may_hold_any_password(url):
    dbos.Client(url).close()


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "workflow {}",
        "workflow get {}",
        "workflow cancel {}",
        "queue pause {}",
        "schema {}",
        "worker {}",
        "ui --port {}",
        "status --url={}",
        "--database-url {} status",
        "status --database-url {}",
        "status --database-url={}",
    ],
)
def test_the_command_line_does_not_quote_a_url(line, database_url, monkeypatch, capsys):
    url = f"postgresql://me:{PASSWORD}@/shop?host=/nonexistent"
    monkeypatch.setenv("DBOS_DATABASE_URL", database_url)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "argv", ["dbos-pg", *line.format(url).split()])
    with pytest.raises(SystemExit) as exit:
        main()
    assert exit.value.code != 0
    assert PASSWORD not in "".join(capsys.readouterr())


def test_an_outage_and_a_wrong_password_are_told_without_it(private_server, make_app, caplog):
    caplog.set_level(logging.DEBUG)
    url = private_server.url().replace("@", f":{PASSWORD}@")
    rules = private_server.log_file.with_name("data") / "pg_hba.conf"
    dashboard, said = open_dashboard(url), []

    def ask_everyone(cause):
        with dbos.Client(url) as client:
            attempts = [client.list_workflows, make_app(database_url=url).launch]
            texts = [told(attempt, dbos.DatabaseUnavailable) for attempt in attempts]
            texts.append(dashboard.get("/").text)
            said.extend([*texts, repr(client)])
        assert all(cause in text for text in texts)

    with make_app(database_url=url, shutdown_timeout=0) as app:
        said += [repr(app), dashboard.get("/workers").text]
        private_server.stop(immediate=True)
        ask_everyone("no database answered")

        rules.write_text("local all all scram-sha-256\n")
        private_server.start()
        ask_everyone("password authentication failed")
        wait_until(lambda: any(record.levelno >= logging.WARNING for record in caplog.records))
    assert PASSWORD not in "".join([*said, caplog.text])
