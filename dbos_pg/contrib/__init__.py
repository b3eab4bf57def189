"""Integrations with other libraries. They use only the public names of dbos_pg."""
