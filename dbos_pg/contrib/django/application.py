"""The project's one `DBOS`."""

import dbos_pg as dbos
from dbos_pg.contrib.django.database import DjangoDatabase
from dbos_pg.contrib.django.settings import app_options, setting
from dbos_pg.contrib.django.step_connections import StepConnections

database = DjangoDatabase()
_options = app_options()
_options["middleware"].insert(0, StepConnections())
app = dbos.DBOS(setting("NAME"), connection_source=database, **_options)
