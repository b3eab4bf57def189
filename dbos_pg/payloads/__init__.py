"""Inputs, results and errors, to stored text and back. Nothing here touches the database."""

from dbos_pg.payloads.arguments import Arguments
from dbos_pg.payloads.context_vars import ContextVars
from dbos_pg.payloads.formats import Formats, Serializers
from dbos_pg.payloads.hints import ANY, Hint
from dbos_pg.payloads.portable import PORTABLE, Format
from dbos_pg.payloads.serializers import Serializer

__all__ = [
    "ANY",
    "PORTABLE",
    "Arguments",
    "ContextVars",
    "Format",
    "Formats",
    "Hint",
    "Serializer",
    "Serializers",
]
