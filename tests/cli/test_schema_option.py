import os
import sys
from pathlib import Path

import typer

from dbos_pg.cli import cli

APP = """
import dbos_pg as dbos

app = dbos.DBOS("shop", schema="overridden")

@app.workflow
def greet():
    return "hello"
"""


def test_every_command_takes_it():
    def commands(command):
        children = getattr(command, "commands", {}).values()
        return [each for child in children for each in commands(child)] or [command]

    for command in commands(typer.main.get_command(cli)):
        assert any("--schema" in each.opts for each in command.params), command.name


def test_commands_reach_the_named_schema_alone(run, db, tmp_path, monkeypatch):
    (tmp_path / "team_a.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    assert "migrate --schema 'Team A'" in run("status --schema 'Team A'").err
    assert run("migrate --schema 'Team A'").status == 0
    assert run("workflow enqueue greet --id w --application shop --schema 'Team A'").status == 0
    assert "1 checked" in run("check team_a:app --schema 'Team A'").err
    assert "DBOS_SCHEMA" not in os.environ
    assert run("workflow list --json").json == []

    monkeypatch.setenv("DBOS_SCHEMA", "Team A")
    assert [each["workflow_id"] for each in run("workflow list --json").json] == ["w"]
    assert run("workflow list --json --schema dbos").json == []
    assert 'create schema "Team A";' in run("schema").out
    assert "not 'pg_x'" in run("status --schema pg_x").err


def test_a_workers_option_replaces_its_apps_schema(run, db, database_url, spawn, tmp_path):
    (tmp_path / "team_a.py").write_text(APP)
    run("migrate --schema team")
    db.execute("select team.enqueue('greet', application => 'shop')")
    options = ["--schema", "team", "--until-empty", "--database-url", database_url]
    assert (
        spawn(Path(sys.executable).with_name("dbos-pg"), "worker", "team_a:app", *options).wait()
        == 0
    )
    assert db.execute("select status from team.workflows").fetchall() == [("SUCCESS",)]
    assert db.execute("select to_regnamespace('overridden')").fetchone() == (None,)
