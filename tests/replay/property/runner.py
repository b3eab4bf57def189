"""Examines many programs at once, on one worker and one loop."""

import asyncio
import logging
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import indent
from typing import NamedTuple

import psycopg

import dbos_pg as dbos
from tests.replay.property import workflows
from tests.replay.property.checks import Violation
from tests.replay.property.database import Database
from tests.replay.property.examination import Examination
from tests.replay.property.internals import standing_in
from tests.replay.property.interpreter import describe, interpret
from tests.replay.property.programs import generate


@dataclass
class Settings:
    # Of programs, those that are also continued from a cut on Postgres.
    continued_share: float = 0.1
    at_once: int = 16
    # The seconds that one run or replay may take.
    patience: float = 30
    without: tuple[str, ...] = ()
    is_eager: bool = False
    ignores_positions: bool = False


class Failure(NamedTuple):
    rule: str
    text: str
    seed: int | None = None


@dataclass
class Report:
    totals: Counter = field(default_factory=Counter)
    # The kinds of node that ran.
    kinds: set = field(default_factory=set)
    failures: list = field(default_factory=list)


async def examine(database_url, seeds, settings, on_progress=lambda report: None):
    report, seeds = Report(), iter(seeds)
    app = dbos.DBOS("replays", database_url, strict=True, shutdown_timeout=1)
    app.register(interpret, workflows.child)
    if settings.is_eager:
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)

    async def work():
        for seed in seeds:
            case = workflows.Case(seed, generate(seed, settings.without))
            examination = Examination(case, app, host, database, settings, report.totals)
            await _examine_one(seed, case, examination, report)
            on_progress(report)

    # The stand-in comes first, since workflows are started on the newest host.
    with standing_in(app) as host, _noting_complaints(report):
        connecting = psycopg.AsyncConnection.connect(database_url, autocommit=True)
        async with app, await connecting as connection:
            database = Database(connection)
            await asyncio.gather(*(work() for _ in range(settings.at_once)))
        async with await psycopg.AsyncConnection.connect(database_url) as connection:
            for row in await Database(connection).broken_invariants():
                report.failures.append(Failure("breaks an invariant", str(row)))
    return report


async def _examine_one(seed, case, examination, report):
    workflows.cases[case.workflow_id] = case
    try:
        await examination.carry_out()
    except Violation as violation:
        text = _explain(seed, case, examination, violation)
        report.failures.append(Failure(violation.rule, text, seed))
    finally:
        del workflows.cases[case.workflow_id]
    report.totals["programs"] += 1
    labels = {event.label for event in examination.trace}
    report.kinds.update(node.kind for node in case.program.walk() if node.label in labels)


def _explain(seed, case, examination, violation):
    events = (f"{e.position:>4} #{e.label} {e.what} {e.detail!r}" for e in examination.trace)
    parts = {
        "program": case.program.outline(),
        "log": examination.log.outline(),
        "trace": "\n".join(events).replace(" None", ""),
    }
    head = f"seed {seed}, in {examination.stage}\n  {violation}"
    return "\n".join(
        [head, *(f"  {name}:\n{indent(text, '    ')}" for name, text in parts.items())]
    )


@contextmanager
def _noting_complaints(report):
    """A run that crashes is recovered, and a callback's error is only logged."""

    class Handler(logging.Handler):
        def emit(self, record):
            report.failures.append(Failure("logs an error", self.format(record)))

    def on_loop_error(loop, context):
        # Programs leave tasks behind, whose planned failures nobody retrieves.
        if "unplanned" in str(describe(context.get("exception") or RuntimeError())):
            report.failures.append(Failure("upsets the loop", str(context)))

    handler, logger = Handler(logging.ERROR), logging.getLogger("dbos_pg")
    asyncio.get_running_loop().set_exception_handler(on_loop_error)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
