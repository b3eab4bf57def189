"""`python -m bench [WORKLOAD...]`: measures each contender in turn, round after round."""

import argparse
import os
import platform
import sys

import psycopg

from bench.harness import BenchmarkFailed, Workload, fresh_database
from bench.report import print_report
from bench.workloads import WORKLOADS
from dbos_pg.devserver import DevServer


def main() -> None:
    options = parse_arguments()
    with DevServer(fsync=True) as server:
        print(describe_machine(server))
        for name in options.workloads or WORKLOADS:
            workload = WORKLOADS[name]
            print(f"\n{name}: {workload.title}", flush=True)
            print_report(workload, run_rounds(server, workload, options.rounds, options.scale))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench")
    names = ", ".join(WORKLOADS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{names} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="how often to measure (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size (default: 1)")
    options = parser.parse_args()
    for name in options.workloads:
        if name not in WORKLOADS:
            parser.error(f"there is no workload {name!r}; choose from {names}")
    if not (options.rounds > 0 and options.scale > 0):
        parser.error("--rounds and --scale must be positive")
    return options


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
    server: DevServer, workload: Workload, rounds: int, scale: float
) -> dict[str, list[float]]:
    """Contenders take turns, in a rotating order, so that a machine's drift favours none."""
    names = list(workload.contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            with fresh_database(server) as url:
                samples[name].append(workload.contenders[name](url, scale))
            figure = f"{samples[name][-1]:,.{workload.decimals}f} {workload.unit}"
            print(f"  round {number + 1}, {name}: {figure}", file=sys.stderr)
    return samples


if __name__ == "__main__":
    try:
        main()
    except BenchmarkFailed as failure:
        sys.exit(f"the benchmark failed: {failure}")
