"""The dashboard, as an ASGI app. It needs the `ui` extra."""

from dbos_pg.ui.app import create_app

__all__ = ["create_app"]
