"""The charts of the history's page. Their words are HTML, so that they keep their size at any width."""

from collections.abc import Callable, Sequence
from datetime import date
from math import ceil, floor, log10
from typing import NamedTuple

from zonal_ri.cli.markup import Markup, element

_HEIGHT = 100
_STEP = 10  # from one bar to the next
_GAP = 1  # on each side of a bar
_FEWEST_PLACES = 7  # so that one day's bar does not fill the chart
_MOST_DATES = 5


class Series(NamedTuple):
    name: str
    colour: str  # a class in the style sheet
    values: Sequence[float]  # one for each period


def figure(
    title: str, periods: Sequence[Sequence[date]], series: Sequence[Series], spell: Callable[[float], str]
) -> Markup:
    """Stacked bars. Each says its figures when the pointer rests on it."""
    series = [each for each in series if any(each.values)]
    if not series:
        caption = element("figcaption", element("b", title))
        return element("figure", caption, element("p", "None that has a price.", class_="soft"))
    top = _rounded_up(max(map(sum, zip(*(each.values for each in series), strict=True))))
    places = max(len(periods), _FEWEST_PLACES)
    tips = [
        f"{_named(period)}: " + ", ".join(f"{each.name} {spell(each.values[n])}" for each in series)
        for n, period in enumerate(periods)
    ]
    middle = element("line", x1="0", x2=str(places * _STEP), y1=str(_HEIGHT / 2), y2=str(_HEIGHT / 2))
    targets = (
        element(
            "rect",
            element("title", tip),
            x=str(n * _STEP),
            width=str(_STEP),
            height="100%",
            fill="transparent",
        )
        for n, tip in enumerate(tips)
    )
    bars = _svg(places * _STEP, title, middle, _bars(series, [top] * len(periods)), *targets)
    scale = (element("span", spell(mark).removesuffix(".00")) for mark in (top, top / 2, 0))
    every = ceil(places / _MOST_DATES)
    dates = (
        element("span", _day(periods[n][0]) if n % every == 0 and n < len(periods) else None)
        for n in range(places)
    )
    plot = element(
        "div",
        element("div", scale, class_="scale"),
        bars,
        element("div", dates, class_="dates"),
        class_="plot",
    )
    key = (element("span", swatch(each.colour), each.name) for each in series if len(series) > 1)
    return element("figure", element("figcaption", element("b", title), key), plot)


def strip(label: str, series: Sequence[Series]) -> Markup:
    """Each period's bar has the full height, so it shows shares."""
    sums = [sum(values) for values in zip(*(each.values for each in series), strict=True)]
    return _svg(max(len(sums), _FEWEST_PLACES) * _STEP, label, _bars(series, sums))


def share(label: str, parts: Sequence[tuple[str, float]], whole: float) -> Markup:
    """One bar across, from each colour's part of the `whole`."""
    pieces = []
    left = 0.0
    for colour, part in parts:
        if part:
            width = 100 * part / whole
            pieces.append(
                element("rect", class_=colour, x=f"{left:.2f}", width=f"{width:.2f}", height="100%")
            )
            left += width
    return _svg(100, label, *pieces, class_="share")


def swatch(colour: str) -> Markup:
    return element("i", class_=colour)


def _svg(width: int, label: str, *content: Markup, **attributes: str) -> Markup:
    box = f"0 0 {width} {_HEIGHT}"
    return element(
        "svg", content, viewBox=box, preserveAspectRatio="none", role="img", aria_label=label, **attributes
    )


def _bars(series: Sequence[Series], tops: Sequence[float]) -> Markup:
    """One path for each series, which keeps a page of 100 pools small enough to mail."""
    floors = [float(_HEIGHT)] * len(tops)
    width = _STEP - 2 * _GAP
    paths = []
    for each in series:
        outline = ""
        for n, value in enumerate(each.values):
            if value:
                height = _HEIGHT * value / tops[n]
                floors[n] -= height
                outline += f"M{n * _STEP + _GAP} {abs(floors[n]):.1f}h{width}v{height:.1f}h-{width}z"
        if outline:
            paths.append(element("path", class_=each.colour, d=outline))
    return element("g", paths)


def _rounded_up(value: float) -> float:
    """To a number whose half is round too."""
    unit: float = 10 ** floor(log10(max(value, 0.1)))
    return next(step * unit for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * unit >= value)


def _named(period: Sequence[date]) -> str:
    return " to ".join(dict.fromkeys((_day(period[0]), _day(period[-1]))))


def _day(day: date) -> str:
    return f"{day:%b} {day.day}"
