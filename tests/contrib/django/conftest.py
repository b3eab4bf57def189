"""The project in project/, run in processes of its own, since Django is set up once a process."""

import json
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

DIRECTORY = Path(__file__).with_name("project")


class Project:
    def __init__(self, spawn, url):
        self._spawn = spawn
        self.settings = {"DATABASES": {"default": {}}}
        self.database = self.settings["DATABASES"]["default"]
        self.use(url)

    def use(self, url):
        options = conninfo_to_dict(url)
        named = {"NAME": options.pop("dbname"), "USER": options.pop("user")}
        self.database.update(named, ENGINE="django.db.backends.postgresql", OPTIONS=options)

    def python(self, *words, **env):
        env |= {"SHOP_SETTINGS": json.dumps(self.settings)}
        return self._spawn(sys.executable, *words, cwd=DIRECTORY, env=env)

    def start(self, *words, **env):
        return self.python("manage.py", *words, **env)

    def run(self, *words, status=0, **env):
        """Gives all that the command wrote."""
        process = self.start(*words, **env)
        assert process.wait(100) == status
        return process.output + process.log

    def shell(self, code, **options):
        prelude = "from dbos_pg.contrib.django import app; from shop.workflows import *\n"
        return self.run("shell", "--no-imports", "--command", prelude + code, **options)


@pytest.fixture
def project(spawn, database_url, db):
    """On a database that has the schema, and the project's one table."""
    db.execute("create table shop_note (id bigserial primary key, text text not null)")
    db.execute("grant all on shop_note, shop_note_id_seq to public")
    return Project(spawn, database_url)


@pytest.fixture
def new_project(spawn, empty_database_url):
    return Project(spawn, empty_database_url)
