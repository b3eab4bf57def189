"""Inputs, results and errors, to stored text and back. Nothing here touches the database."""

from dbos_pg.payloads.arguments import Arguments
from dbos_pg.payloads.formats import PORTABLE, Format, Formats
from dbos_pg.payloads.hints import ANY, Hint

__all__ = ["ANY", "PORTABLE", "Arguments", "Format", "Formats", "Hint"]
