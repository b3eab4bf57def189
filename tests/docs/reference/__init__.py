"""Writes docs/python.md and docs/sql.md from the code. Run it with `make docs`."""
