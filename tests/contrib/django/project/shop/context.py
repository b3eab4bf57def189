from contextlib import contextmanager
from contextvars import ContextVar

import dbos_pg as dbos

tenant = ContextVar("tenant")


class Tenant(dbos.Middleware):
    @contextmanager
    def start(self, start):
        tenant.set("acme")
        yield
