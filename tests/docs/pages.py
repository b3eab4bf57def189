"""The code blocks of the manual."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    language: str
    code: str
    # The `text` block that follows it, if there is one.
    output: str | None


def read_blocks(path, *languages):
    found = FENCE.findall(path.read_text())
    return [
        Block(language, code, following if kind == "text" else None)
        for (language, code), (kind, following) in zip(found, [*found[1:], ("", "")], strict=True)
        if language in languages
    ]


class Page:
    """Runs a page's examples, each found by a phrase in it. Python ones share `names`."""

    def __init__(self, path, psql, names):
        self.path, self.names, self._psql = path, names, psql
        self._blocks = read_blocks(path, "python", "sql")
        self.not_run = set(self._blocks)

    def run(self, phrase):
        """Gives psql's output, or a coroutine if the block awaits."""
        [block] = [block for block in self._blocks if phrase in block.code]
        self.not_run.discard(block)
        if block.language == "sql":
            return self._psql(block.code)
        code = compile(block.code, self.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        return eval(code, self.names)

    def define(self, function):
        """Supply a name that the page's examples take for granted."""
        self.names[function.__name__] = function
        return function
