"""A filter on attributes as people type it: a JSON object, or the likes of customer=c42."""

import json
import re
from itertools import product

MAX_PAIRS = 8
_BETWEEN_PAIRS = re.compile(r"(?<![,&\s])[,&\s]+(?=[^\s,&=\"']+\s*=)")
_PAIR = re.compile(r"([^=]*[^=\s!<>])\s*==?\s*(.*)", re.DOTALL)
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
_LITERAL = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


def is_pairs(text: str) -> bool:
    return "=" in text and not text.lstrip().startswith(("{", "[", '"'))


def read_pairs(text: str) -> list[str]:
    """JSON objects, of which a workflow must contain one: order=42 finds both 42 and "42".

    Raises ValueError, with a message for whoever typed it.
    """
    members: dict[str, list[str]] = {}
    for part in _split(text.strip()):
        if (pair := _PAIR.fullmatch(part)) is None:
            raise ValueError(f"{part!r} is not a name and a value, such as customer=c42")
        name, value = pair.groups()
        if name in members:
            raise ValueError(f"{name!r} is given twice, and an attribute has one value")
        members[name] = [f"{json.dumps(name)}:{each}" for each in _readings(value)]
    if len(members) > MAX_PAIRS:
        raise ValueError(f"the limit is {MAX_PAIRS} pairs. Write more as a JSON object")
    return ["{" + ",".join(each) + "}" for each in product(*members.values())]


def _split(text: str) -> list[str]:
    outside_quotes = _QUOTED.sub(lambda quoted: '"' * len(quoted[0]), text)
    gaps = [edge for gap in _BETWEEN_PAIRS.finditer(outside_quotes) for edge in gap.span()]
    edges = [0, *gaps, len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _readings(value: str) -> list[str]:
    if _QUOTED.fullmatch(value):
        return [json.dumps(value[1:-1])]
    return [json.dumps(value), value] if _LITERAL.fullmatch(value) else [json.dumps(value)]
