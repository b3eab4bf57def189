"""Medians, ranges and ratios, as a table."""

from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from bench.harness import Workload


def print_report(workload: Workload, samples: dict[str, list[float]]) -> None:
    table = Table("", box=box.SIMPLE_HEAD)
    headings = [workload.unit, "range"] + (["ratio", "range"] if workload.baseline else [])
    for heading in headings:
        table.add_column(heading, justify="right")

    for name, figures in samples.items():
        cells = _median_and_range(figures, workload.decimals)
        if workload.baseline not in (None, name):
            # Within a round, where both met the machine in about the same state.
            pairs = zip(figures, samples[workload.baseline], strict=True)
            cells += _median_and_range([figure / baseline for figure, baseline in pairs], 1)
        table.add_row(name, *cells)
    Console(width=100).print(table)


def _median_and_range(figures: list[float], decimals: int) -> list[str]:
    middle, low, high = (f"{pick(figures):,.{decimals}f}" for pick in (median, min, max))
    return [middle, f"{low} to {high}"]
