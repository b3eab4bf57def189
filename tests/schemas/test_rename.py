import pytest

import dbos_pg as dbos
from dbos_pg.db.schema_name import marked, rename, rename_statement


@pytest.mark.parametrize(
    ("text", "renamed"),
    [
        ("select dbos.f(), my_dbos.f(), t.dbos", """select "a'%".f(), my_dbos.f(), t.dbos"""),
        ("'dbos.t'::regclass", """'"a''%".t'::regclass"""),
        ("'dbos'::regnamespace, n = 'dbos'", """'"a''%"'::regnamespace, n = 'a''%'"""),
        ("format('on schema dbos to %s')", """format('on schema "a''%%" to %s')"""),
        ("raise exception 'no dbos.t'", """raise exception 'no "a''%%".t'"""),
        ("format('%s '\n    'dbos.t')", """format('%s '\n    '"a''%%".t')"""),
    ],
)
def test_each_context_gets_its_own_quoting(text, renamed):
    assert rename(text, "a'%") == renamed
    assert rename(text, "dbos") == text


@pytest.mark.parametrize(
    "text",
    [
        "set local dbos.strict = on; show dbos.in_step",
        "select current_setting('dbos.actor'), set_config('dbos.open_step', '', true)",
        "select 'The setting dbos.actor.', 'dbos-pg worker', 'DBOS.sleep', '@dbos.step'",
        "select pg_notify('dbos_streams_channel', '') -- it's dbos.t",
    ],
)
def test_what_is_not_the_name_is_kept(text):
    assert rename(text, "other") == text


def test_a_body_gets_a_tag_that_the_name_cannot_end():
    assert rename("do $$ dbos.t $$", "$$ $_$") == 'do $__$ "$$ $_$".t $__$'


def test_a_backslash_does_not_depend_on_the_session():
    assert rename(r"'\d dbos.t'", "a\\b") == r"""E'\\d "a\\b".t'"""


def test_psycopg_gets_a_doubled_percent_sign_only_with_parameters():
    assert rename_statement("dbos.f(%s)", "5%") == '"5%%".f(%s)'
    assert rename_statement("dbos.f()", "5%", has_parameters=False) == '"5%".f()'


def test_channels_fit_postgres_however_long_the_name():
    assert len(marked("dbos_pg_results", "a" * 63)) < 64
    assert marked("dbos_pg_results", "dbos") == "dbos_pg_results"


@pytest.mark.parametrize("name", ["", "a" * 64, "é" * 32, "pg_mine", "a\0b", "\ud800", 7])
def test_an_invalid_name_is_refused(name):
    for make in (lambda: dbos.DBOS("shop", schema=name), lambda: dbos.Client(schema=name)):
        with pytest.raises(dbos.InvalidArgument, match=r"^schema must") as refusal:
            make()
        assert repr(name) in str(refusal.value)


def test_the_environment_gives_the_default(monkeypatch):
    app = dbos.DBOS("shop")
    monkeypatch.setenv("DBOS_SCHEMA", "Team A")
    assert (app.schema, dbos.Client().schema) == ("Team A", "Team A")
    assert dbos.Client(schema="dbos").schema == "dbos"
    monkeypatch.setenv("DBOS_SCHEMA", "pg_mine")
    with pytest.raises(dbos.InvalidArgument, match="DBOS_SCHEMA must"):
        dbos.Client()
