"""dbos_pg as an installed app of a Django project."""

from typing import TYPE_CHECKING, Any

from dbos_pg.contrib.django.transactions import transaction

if TYPE_CHECKING:
    from dbos_pg.contrib.django.application import app

__all__ = ["app", "transaction"]


def __getattr__(name: str) -> Any:
    # The app is made from the settings, which may import this package before they are complete.
    if name == "app":
        from dbos_pg.contrib.django.application import app

        return app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
