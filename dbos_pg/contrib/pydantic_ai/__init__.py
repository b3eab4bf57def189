"""Durable agents for pydantic-ai: `Agent(..., capabilities=[Durability()])`."""

try:
    from dbos_pg.contrib.pydantic_ai.approvals import fail, fail_async, resolve, resolve_async
    from dbos_pg.contrib.pydantic_ai.capability import Durability
    from dbos_pg.contrib.pydantic_ai.tokens import Token, Transcript
except ImportError as error:
    raise ImportError(
        "dbos_pg.contrib.pydantic_ai needs a release of pydantic-ai that it supports "
        f"({error}). In a clone of dbos_pg, run: pip install '.[pydantic-ai]'"
    ) from error

__all__ = ["Durability", "Token", "Transcript", "fail", "fail_async", "resolve", "resolve_async"]
