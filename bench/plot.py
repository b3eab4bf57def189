"""`python -m bench.plot FILE > chart.svg`: draws saved ratios to peers as a bar chart."""

import argparse
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import median

from bench.results import Result

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 310, 700, 58, 26
# Mid-tones, which keep their contrast on both white and near-black pages.
INK, AHEAD, BEHIND = "#747d88", "#2f81f7", "#d1741f"
TICKS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]


@dataclass(frozen=True)
class Bar:
    label: str
    peer: str
    speed_ups: list[float]


def read_bars(results: dict[str, Result]) -> Iterator[Bar]:
    for result in results.values():
        for comparison in result["comparisons"].values():
            if comparison["plotted_as"]:
                # A ratio of times is turned over, so that further right is always faster.
                power = 1 if result["unit"].endswith("/s") else -1
                peer = comparison["baseline"].split(",")[0]
                speed_ups = [value**power for value in comparison["values"]]
                yield Bar(comparison["plotted_as"], peer, speed_ups)


def draw(bars: list[Bar]) -> str:
    values = [1, *(value for bar in bars for value in bar.speed_ups)]
    low = max((tick for tick in TICKS if tick < min(values)), default=min(values))
    high = min((tick for tick in TICKS if tick > max(values)), default=max(values))
    bottom = TOP + ROW * len(bars)

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(value / low) / math.log(high / low), 1)

    title = "How many times as fast dbos_pg is as each peer"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}"'
        f' width="{WIDTH}" role="img" font-family="system-ui, sans-serif" font-size="13"'
        f' fill="{INK}"><title>{title}</title>',
        _text(8, 20, title, 'font-size="16" font-weight="600"'),
        _text(8, 40, "Bars are medians, and lines the range of the rounds. Logarithmic scale."),
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        opacity = 1 if tick == 1 else 0.25
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>')
        parts.append(_text(x(tick), bottom + 18, f"{tick:g}", 'text-anchor="middle"'))
    for number, bar in enumerate(bars):
        parts += _draw_bar(bar, TOP + ROW * (number + 0.5), x)
    return "\n".join([*parts, "</svg>"])


def _draw_bar(bar: Bar, y: float, x: Callable[[float], float]) -> list[str]:
    middle, low, high = (pick(bar.speed_ups) for pick in (median, min, max))
    colour = AHEAD if middle >= 1 else BEHIND
    figure = f"{middle:.{0 if middle >= 10 else 1 if middle >= 2 else 2}f}&#215;"
    return [
        _text(8, y + 4, escape(bar.label), 'font-weight="600"'),
        _text(LEFT - 12, y + 4, escape(f"vs {bar.peer}"), 'text-anchor="end"'),
        f'<path d="M{x(1)} {y}H{x(middle)}" stroke="{colour}" stroke-width="16"/>',
        f'<path d="M{x(low)} {y}H{x(high)}" stroke="{INK}" stroke-width="2"/>',
        _text(x(max(high, 1)) + 6, y + 4, figure, f'fill="{colour}" font-weight="600"'),
    ]


def _text(x: float, y: float, markup: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{markup}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plot", description="Prints an SVG.")
    parser.add_argument("file", type=Path, metavar="FILE", help="from `python -m bench --json`")
    file = parser.parse_args().file
    try:
        bars = list(read_bars(json.loads(file.read_text())))
    except (OSError, ValueError) as error:
        parser.error(f"could not read {file}: {error}")
    if not bars:
        parser.error(f"{file} holds no ratio to a peer")
    print(draw(bars))


if __name__ == "__main__":
    main()
