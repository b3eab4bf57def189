import psycopg

from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from tests.docs.pages import DOCS
from tests.docs.reference import python_page, sql_page

(DOCS / "python.md").write_text(python_page.render())
with DevServer(fsync=False) as server, psycopg.connect(server.url(), autocommit=True) as db:
    install(db)
    (DOCS / "sql.md").write_text(sql_page.render(db))
