"""The app for a process that has yet to set Django up, as each of `--processes` has."""

import django.apps

from dbos_pg.contrib import django as integration

if not django.apps.apps.ready:
    django.setup()

app = integration.app
