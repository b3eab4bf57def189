"""Runs tests that were written for `dbos` under another name, with no schema `dbos` present."""

import sys
from pathlib import Path

import psycopg
from psycopg import sql

import dbos_pg
from dbos_pg.db.schema_name import rename_statement

ODD_NAME = 'Team "A".it\'s 5%s $$ \\n é'
_PRODUCT, _PSYCOPG = (f"{Path(each.__file__).parent}/" for each in (dbos_pg, psycopg))


def use_odd_schema(patch):
    """Renames the statements that tests send. Those of the product must look after themselves."""
    patch.setenv("DBOS_SCHEMA", ODD_NAME)
    for kind in (psycopg.Cursor, psycopg.AsyncCursor):
        patch.setattr(kind, "execute", _renaming(kind.execute))


def _renaming(execute):
    def renaming(cursor, query, params=None, **options):
        frame = sys._getframe(1)
        while frame.f_code.co_filename.startswith(_PSYCOPG):
            frame = frame.f_back
        is_products = frame.f_code.co_filename.startswith(_PRODUCT)
        if not is_products and isinstance(query, str | sql.Composable):
            text = query if isinstance(query, str) else query.as_string(cursor)
            text = text.replace('"dbos".', "dbos.")
            query = rename_statement(text, ODD_NAME, has_parameters=params is not None)
        return execute(cursor, query, params, **options)

    return renaming
