"""`python -m bench [WORKLOAD...]`: measures each contender in turn, round after round."""

import argparse
import os
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import psycopg

from bench.harness import BenchmarkFailed, Workload, fresh_database
from bench.report import print_report
from bench.results import merge_into, summarise
from bench.workloads import SETS, WORKLOADS
from dbos_pg.devserver import DevServer
from tests.releases.code import ReleaseUnavailable


def main() -> None:
    options = parse_arguments()
    with DevServer(fsync=True) as server:
        machine = describe_machine(server)
        print(machine)
        for name, contenders in options.chosen.items():
            workload = WORKLOADS[name]
            print(f"\n{name}: {workload.title}", flush=True)
            rounds = options.rounds or (1 if name in SETS["growth"] else workload.rounds)
            samples = run_rounds(server, workload, contenders, rounds, options.scale)
            result = summarise(workload, samples, machine=machine, scale=options.scale)
            print_report(result, workload.decimals)
            if options.json:
                merge_into(options.json, name, result)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench")
    names = "; ".join(f"{name} ({', '.join(members)})" for name, members in SETS.items())
    parser.add_argument(
        "workloads",
        nargs="*",
        default=["comparison"],
        metavar="WORKLOAD",
        help=f"a set or one of its workloads: {names}. The default is comparison",
    )
    parser.add_argument("--rounds", type=int, help="how often to measure (default: mostly 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size (default: 1)")
    parser.add_argument(
        "--only",
        action="append",
        metavar="SUBSTRING",
        help="run only contenders with this in their name; may be repeated",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="merge the results into a file")
    options = parser.parse_args()

    for name in options.workloads:
        if name not in WORKLOADS and name not in SETS:
            parser.error(f"there is no workload {name!r}; choose from {names}")
    if not (options.scale > 0 and (options.rounds is None or options.rounds > 0)):
        parser.error("--rounds and --scale must be positive")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no directory {options.json.parent}")
    options.chosen = choose(options.workloads, options.only or [""])
    if not options.chosen:
        parser.error(f"no contender's name contains {' or '.join(map(repr, options.only))}")
    return options


def choose(names: list[str], substrings: list[str]) -> dict[str, list[str]]:
    """The contenders to run, by workload."""
    chosen = defaultdict(list)
    for name in dict.fromkeys(member for word in names for member in SETS.get(word, [word])):
        for contender in WORKLOADS[name].contenders:
            if any(substring.lower() in contender.lower() for substring in substrings):
                chosen[name].append(contender)
    return chosen


def describe_machine(server: DevServer) -> str:
    with psycopg.connect(server.url()) as db:
        version, fsync, synchronous_commit = (
            db.execute("select current_setting(%s)", [name]).fetchone()[0]
            for name in ("server_version", "fsync", "synchronous_commit")
        )
    return (
        f"{os.cpu_count()} cores, Python {platform.python_version()}, "
        f"Postgres {version.split()[0]}, fsync {fsync}, synchronous_commit {synchronous_commit}"
    )


def run_rounds(
    server: DevServer, workload: Workload, names: list[str], rounds: int, scale: float
) -> dict[str, list[float]]:
    """Contenders take turns, in a rotating order, so that a machine's drift favours none."""
    samples: dict[str, list[float]] = defaultdict(list)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            started_at = time.monotonic()
            with fresh_database(server) as url:
                measured = workload.contenders[name](url, scale)
            took = f"{time.monotonic() - started_at:.0f} s with set-up"
            for label, figure in label_figures(name, measured).items():
                samples[label].append(figure)
                shown = f"{figure:,.{workload.decimals}f}"
                print(f"  round {number + 1}, {label}: {shown} ({took})", file=sys.stderr)
    return samples


def label_figures(contender: str, measured: float | Mapping[str, float]) -> dict[str, float]:
    if isinstance(measured, Mapping):
        return {f"{contender}, {name}": figure for name, figure in measured.items()}
    return {contender: measured}


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, ReleaseUnavailable) as failure:
        sys.exit(f"the benchmark failed: {failure}")
