import unittest

import dbos_pg as dbos
from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.testing import worker
from shop.workflows import note


class UnknownToDjango(unittest.TestCase):
    def test_the_real_database_is_refused(self):
        for call in (lambda: note.start("x"), app.launch, app.migrate, worker().__enter__):
            with self.assertRaisesRegex(dbos.InvalidArgument, "not a test database"):
                call()
