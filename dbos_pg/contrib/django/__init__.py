"""dbos_pg for Django."""

from dbos_pg.contrib.django.transactions import transaction

__all__ = ["transaction"]
