"""The README's chart: the bill through the day, and each policy's totals."""

import math
from statistics import mean

from harness.day_run import OVERLAY, REFILL, SYNC, WITHOUT

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {WITHOUT: "#767676", OVERLAY: "#d55e00", SYNC: "#56b4e9", REFILL: "#0072b2"}
_WIDTH, _HEIGHT = 800, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 420, 92, 278  # of the plot
_BARS_LEFT = 465
_LONGEST_BAR = 190
_ROW = 48


def chart(results):
    """`results` has each policy's days."""
    seeds = len(results[WITHOUT])
    title = "A simulated day in a cluster"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" font-family="Helvetica, Arial, sans-serif">',
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="white"/>',
        _text(20, 30, title, size=17, weight="bold"),
        _text(20, 50, f"Mean of {seeds} seeded days, with a stand-in for Karpenter. Not measured on AWS."),
        *_lines(results),
        *_bars(results),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"


def _lines(results):
    curves = {
        policy: [mean(day.hourly_bills[hour] for day in days) for hour in range(24)]
        for policy, days in results.items()
    }
    highest = math.ceil(max(max(curve) for curve in curves.values()))

    def x(hour):
        return round(_LEFT + (_RIGHT - _LEFT) * hour / 24, 1)

    def y(dollars):
        return round(_BOTTOM - (_BOTTOM - _TOP) * dollars / highest, 1)

    yield _text(20, _TOP - 14, "On-Demand bill, USD an hour", weight="bold")
    for dollars in range(0, highest + 1, math.ceil(highest / 5)):
        yield f'<path d="M{_LEFT} {y(dollars)}H{_RIGHT}" stroke="#e0e0e0"/>'
        yield _text(_LEFT - 8, y(dollars) + 4, f"${dollars}", anchor="end")
    for hour in range(0, 25, 6):
        yield _text(x(hour), _BOTTOM + 20, f"{hour:02}:00", anchor="middle")
    for policy, curve in curves.items():
        points = " ".join(f"{x(hour + 0.5)},{y(dollars)}" for hour, dollars in enumerate(curve))
        yield f'<polyline points="{points}" fill="none" stroke="{_COLOURS[policy]}" stroke-width="2.5"/>'


def _bars(results):
    bills = {policy: mean(day.bill for day in days) for policy, days in results.items()}
    yield _text(_BARS_LEFT, _TOP - 14, "The whole day", weight="bold")
    for row, (policy, days) in enumerate(results.items()):
        top = _TOP + 12 + row * _ROW
        length = round(_LONGEST_BAR * bills[policy] / max(bills.values()), 1)
        evictions = mean(len(day.evictions) for day in days)
        yield _text(_BARS_LEFT, top, policy, size=13)
        yield f'<rect x="{_BARS_LEFT}" y="{top + 6}" width="{length}" height="18" fill="{_COLOURS[policy]}"/>'
        yield _text(_BARS_LEFT + length + 6, top + 19, f"${bills[policy]:.0f}, {evictions:.0f} evictions")


def _text(x, y, words, *, size=12, weight="normal", anchor="start"):
    style = f'font-size="{size}" font-weight="{weight}" text-anchor="{anchor}" fill="#222"'
    return f'<text x="{x:g}" y="{y:g}" {style}>{words}</text>'
