"""The geometry of plots and timelines, in percent of their width and height."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from dbos_pg.ui.store import Row
from dbos_pg.ui.wording import instant


@dataclass(frozen=True)
class Bar:
    series: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Plot:
    top: int
    bars: list[Bar]
    tips: list[str]


@dataclass(frozen=True)
class Span:
    x: float
    width: float


def stacked(buckets: Sequence[Row], *series: str) -> Plot:
    stacks = [[(name, getattr(bucket, name)) for name in series] for bucket in buckets]
    top = _round_up(max(sum(value for _, value in stack) for stack in stacks))
    width = 100 / len(stacks)
    bars = []
    for position, stack in enumerate(stacks):
        y = 100.0
        for name, value in stack:
            if value:
                # One failure among thousands must still show.
                height = max(100 * value / top, 1)
                y -= height
                bars.append(Bar(name, (position + 0.1) * width, y, 0.8 * width, height))
    tips = [
        f"{instant(bucket.starts_at)}: " + ", ".join(f"{value:,} {name}" for name, value in stack)
        for bucket, stack in zip(buckets, stacks, strict=True)
    ]
    return Plot(top, bars, tips)


def span(start: datetime, end: datetime, first: datetime, last: datetime) -> Span:
    whole = max((last - first).total_seconds(), 0.001)
    width = min(max(100 * (end - start).total_seconds() / whole, 0.5), 100)
    return Span(max(min(100 * (start - first).total_seconds() / whole, 100 - width), 0), width)


def _round_up(value: int) -> int:
    """The top of an axis: round, and even, so that its middle is whole."""
    tops = (factor * 10**power for power in count() for factor in (2, 4, 6, 8, 10))
    return int(next(top for top in tops if top >= value))
