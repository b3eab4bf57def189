import pytest

from dbos_pg.db.installer import SQL_DIRECTORY
from tests.lint.schema_mentions import check, problems


def test_every_mention_in_the_engine_is_renamed_rightly():
    assert list(check(SQL_DIRECTORY)) == []


@pytest.mark.parametrize(
    "text",
    [
        "select 'Call dbos.idempotency_key() first.'",
        "select 'Turn dbos.strict off.'",
        "select format('select %L' || ' from dbos.queues', 'a')",
        "select '100% of dbos.queues'",
        "select 'select ''dbos.queues''::regclass'",
        "select pg_notify('dbos_pg_news', '')",
        "select pg_advisory_lock(42)",
        "select hashtext('dbos_pg queue ' || 'a')",
        "select 'tables in dbos'",
        'select from "dbos".queues',
    ],
)
def test_a_mention_that_would_go_wrong_is_found(text):
    assert list(problems(f"do $$ {text} $$", {"queues"}))
