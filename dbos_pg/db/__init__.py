"""Connections, and calls to the functions in sql/."""
