"""JSON numbers that would be rounded on their way to a Decimal, since they pass through a float."""

import json
import re
from decimal import Decimal

_LONG = re.compile(r"[0-9.]{17}|[0-9][eE]-?[0-9]{3}")


def rounding_doubts(text: str) -> list[str]:
    literals: list[str] = []
    if _LONG.search(text):
        json.loads(text, parse_float=literals.append)
    return [
        f"the number {literal[:50]} is rounded: send a decimal as a string"
        for literal in literals
        # Either is how a program writes a float.
        if Decimal(literal) not in (Decimal(repr(n := float(literal))), Decimal(f"{n:.17g}"))
    ]
