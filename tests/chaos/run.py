"""One run: start everything, feed it under faults, let it settle, and check."""

import time
from collections import Counter
from dataclasses import dataclass
from random import Random

import psycopg

from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from tests.chaos.checks import CHECKS, Evidence
from tests.chaos.faults import KINDS, Faults
from tests.chaos.fleet import Fleet
from tests.chaos.ledger import read_ledger
from tests.chaos.producers import Producers
from tests.chaos.steps import TABLES
from tests.support import wait_until
from tests.support.proxy import Proxy

FAULT_INTERVAL = 2.4
# Work that makes no progress for this long, with no new fault, is hung.
HUNG_SECONDS = 40
# Frequent checkpoints keep the recovery from each restart short.
SETTINGS = {"max_connections": 150, "max_wal_size": "128MB"}
UNFINISHED = """
    select count(*) from dbos.workflow_status where status in ('PENDING', 'ENQUEUED', 'DELAYED')
"""
BLOCKING_SUSPECTS = """
    select *, rest_until - dbos._now_ms() from dbos.suspects
    where is_on_trial or rest_until > dbos._now_ms() limit 10
"""
SESSIONS = """
    select application_name, state, query from pg_stat_activity
    where backend_type = 'client backend' and pid <> pg_backend_pid()
"""


@dataclass
class Report:
    finished: int
    faults: Counter
    retries: int
    repeated_steps: int
    steps_by_release: Counter
    violations: list[str]


def run_chaos(
    directory,
    *,
    seed,
    seconds,
    workflows,
    kinds=tuple(KINDS),
    with_released=False,
    with_long_lived=True,
    filler=0,
    sabotage=None,
    on_progress=lambda fed: None,
):
    """Feeds `workflows` over `seconds`, or longer if the workers fall behind.

    `sabotage` is SQL that breaks the installed engine.
    """
    with (
        DevServer(fsync=True, settings=SETTINGS) as server,
        Proxy(server.url(), linger=30) as proxy,
    ):
        with psycopg.connect(server.url(), autocommit=True) as db:
            install(db)
            db.execute(TABLES)
            if sabotage:
                db.execute(sabotage)

        with Fleet(proxy.url, directory, with_released) as fleet:
            wait_until(lambda: len(fleet.serving()) == len(fleet.releases), timeout=60)
            producers = Producers(
                Random(f"work {seed}"), server.url(), proxy.url, directory, filler, with_long_lived
            )
            faults = Faults(Random(f"faults {seed}"), server, proxy, fleet, producers)

            def goes_on():
                on_progress(producers.fed)
                return producers.fed < workflows and not producers.failures

            producers.start(workflows / seconds)
            try:
                faults.inflict(kinds, goes_on, min(FAULT_INTERVAL, seconds / (len(kinds) + 1)))
            finally:
                producers.stop()
            wait_until(fleet.tend)

            with psycopg.connect(server.url(), autocommit=True) as db:
                violations = [f"no_deadlock: {each}" for each in _settle(db, producers, fleet)]
                violations += [f"baseline: {each}" for each in _wind_down(db, proxy, fleet)]
                ledger = read_ledger(directory)
                evidence = Evidence(
                    db, ledger, producers.acknowledged, producers.answers, producers.replies
                )
                for check in CHECKS:
                    violations += [f"{check.__name__}: {each}" for each in check(evidence)]

        log = server.log_file.read_text(errors="replace")
        (directory / "postgres.log").write_text(log)
    if deadlocks := log.count("deadlock detected"):
        violations.append(f"no_deadlock: Postgres detected {deadlocks}")
    began = [(each.workflow_id, each.step) for each in ledger if each.event == "began"]
    repeats = len(began) - len(set(began))
    by_release = Counter(e.process.partition("-")[0] for e in ledger if e.event == "ended")
    violations += producers.failures
    return Report(
        len(evidence.outputs), faults.struck, producers.retries, repeats, by_release, violations
    )


def _settle(db, producers, fleet):
    """Stalled connections stay stalled: the workers must get past them unaided."""
    fewest, progressed_at = float("inf"), time.monotonic()
    while True:
        fleet.tend()
        were_done = producers.are_done()
        [(unfinished,)] = db.execute(UNFINISHED)
        if were_done and not unfinished:
            return
        if unfinished < fewest:
            fewest, progressed_at = unfinished, time.monotonic()
        elif time.monotonic() - progressed_at > HUNG_SECONDS:
            open_sessions = [each for each in db.execute(SESSIONS) if each[1] != "idle"]
            yield f"{unfinished} unfinished, producers done: {were_done}, sessions: {open_sessions}"
            yield f"problems: {db.execute('table dbos.problems').fetchall()}"
            yield f"suspects: {db.execute(BLOCKING_SUSPECTS).fetchall()}"
            return
        time.sleep(0.1)


def _wind_down(db, proxy, fleet):
    # One that is still launching has no handler for the signal yet.
    wait_until(lambda: fleet.tend() and len(fleet.serving()) == len(fleet.releases), timeout=60)
    yield from fleet.excess()
    proxy.close_stalled()
    yield from fleet.stop()
    try:
        wait_until(lambda: not db.execute(SESSIONS).fetchall(), timeout=10)
    except AssertionError:
        yield f"sessions outlive their workers: {db.execute(SESSIONS).fetchall()}"
