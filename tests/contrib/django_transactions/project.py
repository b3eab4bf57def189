"""A Django project in one file. Importing it configures Django."""

import os

import django
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

URL = os.environ["DBOS_DATABASE_URL"]


def alias(url, **options):
    given = conninfo_to_dict(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": given.pop("dbname"),
        "OPTIONS": {**given, **options},
    }


settings.configure(
    DATABASES={
        "default": alias(URL),
        "kept": {**alias(URL, prepare_threshold=0), "CONN_MAX_AGE": None},
        "pooled": alias(URL, pool={"min_size": 0, "max_size": 2}),
        "manual": {**alias(URL), "AUTOCOMMIT": False},
        "absent": {**alias(URL), "NAME": "absent"},
        "strict": alias(URL, isolation_level=4),
        "replica": alias(URL, options="-c default_transaction_read_only=on"),
        "sqlite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
        "empty": alias(os.environ.get("EMPTY_URL", URL)),
        "installed": alias(os.environ.get("INSTALLED_URL", URL)),
    }
)
django.setup()


class Account(models.Model):
    id = models.IntegerField(primary_key=True)
    balance = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "account"


class Entry(models.Model):
    id = models.AutoField(primary_key=True)
    text = models.TextField(unique=True)
    account = models.ForeignKey(Account, models.PROTECT, null=True)

    class Meta:
        app_label, db_table = "shop", "entry"
