"""The test kit: fresh databases, and a clock to advance. `plugin` offers them as fixtures."""

from dbos_pg.testing.clock import Clock
from dbos_pg.testing.databases import Databases

__all__ = ["Clock", "Databases"]
