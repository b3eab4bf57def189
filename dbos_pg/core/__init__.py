"""Building blocks that know nothing of Postgres or workflows."""
