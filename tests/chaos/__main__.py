"""`make chaos ARGS="--seed 1 --minutes 1"`."""

import argparse
import logging
import secrets
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.faults import KINDS
from tests.chaos.run import run_chaos

WORKFLOWS_A_MINUTE = 10_000
VIOLATIONS_SHOWN = 30


def positive(text):
    if not 0 < (number := float(text.replace(",", ""))) < float("inf"):
        raise ValueError(text)
    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**6), help="picks the work and the faults")
    add("--minutes", type=positive, default=10, help="how long work and faults go on (10)")
    add("--workflows", type=positive, help="how many to enqueue, evenly (10,000 a minute)")
    options = parser.parse_args()

    # The client warns of every fault.
    logging.disable(logging.WARNING)
    print(f"seed: {options.seed}", flush=True)
    directory, started = Path(tempfile.mkdtemp(prefix="dbos-pg-chaos-")), time.monotonic()
    report = run_chaos(
        directory,
        seed=options.seed,
        seconds=options.minutes * 60,
        workflows=options.workflows or options.minutes * WORKFLOWS_A_MINUTE,
    )
    print(f"workflows finished: {report.finished:,} in {time.monotonic() - started:.0f} s")
    print(f"faults: {report.faults.total()}")
    for kind in KINDS:
        print(f"  {kind}: {report.faults[kind]}")
    print(f"step bodies repeated, as is allowed: {report.repeated_steps:,}")
    print(f"violations: {len(report.violations)}")
    for violation in report.violations[:VIOLATIONS_SHOWN]:
        print(f"  {violation}")
    if report.violations:
        sys.exit(f"The ledger and the logs are in {directory}")
    shutil.rmtree(directory)


main()
