"""Medians, ranges, ratios and targets, as tables."""

from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from bench.results import Result


def print_report(result: Result, decimals: int) -> None:
    figures = _table(result["unit"], "range")
    for name, samples in result["samples"].items():
        figures.add_row(name, *_median_and_range(samples, decimals))
    ratios = _table("median", "range", "target", "")
    for name, comparison in result["comparisons"].items():
        ratios.add_row(name, *_median_and_range(comparison["values"], 2), *_verdict(comparison))
    for table in (figures, ratios):
        if table.rows:
            Console(width=120).print(table)


def _table(*headings: str) -> Table:
    columns = (Column(heading, justify="right") for heading in headings)
    return Table("", *columns, box=box.SIMPLE_HEAD)


def _median_and_range(figures: list[float], decimals: int) -> list[str]:
    middle, low, high = (f"{pick(figures):,.{decimals}f}" for pick in (median, min, max))
    return [middle, f"{low} to {high}"]


def _verdict(comparison: dict[str, Any]) -> list[str]:
    value = median(comparison["values"])
    if (least := comparison["at_least"]) is not None:
        return [f"at least {least}", "met" if value >= least else "NOT MET"]
    if (most := comparison["at_most"]) is not None:
        return [f"at most {most}", "met" if value <= most else "NOT MET"]
    return []
