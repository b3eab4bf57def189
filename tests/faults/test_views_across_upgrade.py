"""A user's view may call a function that an upgrade gives more parameters."""

import lzma

from dbos_pg.db.installer import install
from tests.install.freeze import RELEASES
from tests.install.schemas import psql, value
from tests.support.awkward import as_superuser


def test_a_view_of_the_listing_outlives_an_upgrade(server, empty_database_url, connect):
    url = as_superuser(empty_database_url)
    psql(server, url, lzma.decompress((RELEASES / "0.1.0.sql.xz").read_bytes()).decode())
    db = connect(url)
    db.execute("create view public.stopped as select * from dbos.list_workflows('cancelled')")

    assert install(db)

    assert value(db, "select count(*) from public.stopped") == 1
    assert value(db, "select count(*) from dbos.list_workflows('cancelled')") == 1
