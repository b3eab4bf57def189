"""Finds the app that MODULE:APP names."""

import importlib
import re
import sys
from pathlib import Path

from dbos_pg import DBOS
from dbos_pg.errors import InvalidArgument


def load_app(target: str, schema: str | None = None) -> DBOS:
    """Import the app, looking in the current directory first. Its module's errors pass through.

    `schema` replaces the app's own.
    """
    match = re.fullmatch(r"(\w[\w.-]*):(\w+)", target)
    if match is None or match[1].endswith(".py"):
        raise InvalidArgument("name the app as MODULE:APP, such as shop.main:app for shop/main.py")
    module_name, attribute = match.groups()

    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise InvalidArgument(f"found no module {module_name} from {Path.cwd()}") from error

    if not hasattr(module, attribute):
        raise InvalidArgument(f"module {module_name} has no attribute {attribute}")
    app = getattr(module, attribute)
    if not isinstance(app, DBOS):
        raise InvalidArgument(f"{target} is a {type(app).__name__}, not a dbos_pg.DBOS")
    if schema is not None:
        app._schema = schema
    return app
