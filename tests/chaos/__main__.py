"""`make chaos ARGS="--seed 1 --minutes 1"`."""

import argparse
import logging
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.faults import KINDS
from tests.chaos.run import run_chaos

WORKFLOWS_A_MINUTE = 10_000
VIOLATIONS_SHOWN = 30
FILLER = "one-step workflows to put beside the mix, as a share of all (0)"
WORKFLOWS_A_PROGRESS_LINE = 50_000


def positive(text):
    if not 0 < (number := float(text.replace(",", ""))) < float("inf"):
        raise ValueError(text)
    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**6), help="picks the work and the faults")
    add("--minutes", type=positive, default=10, help="how long the work lasts, at least (10)")
    add("--workflows", type=positive, help="how many to enqueue, evenly (10,000 a minute)")
    add("--filler", type=int, choices=range(100), metavar="PERCENT", default=0, help=FILLER)
    options = parser.parse_args()

    # The client warns of every fault.
    logging.disable(logging.WARNING)
    print(f"seed: {options.seed}", flush=True)
    directory, started = Path(tempfile.mkdtemp(prefix="dbos-pg-chaos-")), time.monotonic()
    lines = 1

    def show_progress(fed):
        nonlocal lines
        if fed >= lines * WORKFLOWS_A_PROGRESS_LINE:
            print(f"{fed:,} enqueued in {time.monotonic() - started:.0f} s", flush=True)
            lines += 1

    report = run_chaos(
        directory,
        seed=options.seed,
        seconds=options.minutes * 60,
        workflows=options.workflows or options.minutes * WORKFLOWS_A_MINUTE,
        with_released=True,
        filler=options.filler,
        on_progress=show_progress,
    )
    print(f"workflows finished: {report.finished:,} in {time.monotonic() - started:.0f} s")
    print(f"faults: {report.faults.total()}")
    for kind in KINDS:
        print(f"  {kind}: {report.faults[kind]}")
    print(f"failed workflows retried: {report.retries:,}")
    for release, steps in sorted(report.steps_by_release.items()):
        print(f"step bodies run by the {release} code: {steps:,}")
    print(f"step bodies repeated, as is allowed: {report.repeated_steps:,}")
    print(f"violations: {len(report.violations)}")
    for check, count in Counter(each.partition(":")[0] for each in report.violations).items():
        print(f"  {check}: {count} in all")
    for violation in report.violations[:VIOLATIONS_SHOWN]:
        print(f"  {violation}")
    if report.violations:
        sys.exit(f"The ledger and the logs are in {directory}")
    shutil.rmtree(directory)


main()
