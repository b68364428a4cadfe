"""The README's chart: each policy's bill and evictions on the trace, beside the bound."""

from html import escape

_NAMES = {
    "nothing": "Karpenter alone",
    "overlay": "A near-zero NodeOverlay",
    "by-hand": "Weighted NodePools, by hand",
    "always-on-plain": "A node in every slot",
    "always-on": "The same, tuned by hand",
    "sync": "zonal-ri sync",
    "refill": "zonal-ri sync --refill",
    "consolidate": "zonal-ri sync --consolidate",
}
_OURS = ("sync", "refill", "consolidate")
# Okabe and Ito's blue, which colour-blind readers can tell from the grey.
_BLUE, _GREY = "#0072b2", "#8c8c8c"
_WIDTH = 800
_TOP, _ROW, _BAR = 74, 30, 20
_BARS_LEFT, _LONGEST_BAR = 225, 400


def chart(totals):
    """`totals` has every policy's figures."""
    days = totals["nothing"]["days"]
    scale = _LONGEST_BAR / max(figures["bill"] for figures in totals.values())
    bottom = _TOP + _ROW * len(_NAMES)
    title = "The On-Demand bill of a GPU cluster with Zonal RIs, in USD a day"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 36}" '
        f'viewBox="0 0 {_WIDTH} {bottom + 36}" role="img" font-family="Helvetica, Arial, sans-serif">',
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{bottom + 36}" rx="6" fill="white"/>',
        _text(20, 30, title, size=17, weight="bold"),
        _text(20, 51, f"{days} days of real demand, replayed in a simulated cluster. Not measured on AWS."),
    ]
    for row, (policy, name) in enumerate(_NAMES.items()):
        figures = totals[policy]
        top = _TOP + row * _ROW
        length = round(figures["bill"] * scale, 1)
        colour = _BLUE if policy in _OURS else _GREY
        label = f"${figures['bill'] / days:,.0f}, {figures['evictions'] / days:.0f} evictions"
        parts += [
            _text(_BARS_LEFT - 10, top + 15, name, anchor="end"),
            f'<rect x="{_BARS_LEFT}" y="{top}" width="{length}" height="{_BAR}" fill="{colour}"/>',
            _text(_BARS_LEFT + length + 6, top + 15, label),
        ]
    least = totals["nothing"]["bound"]
    x = round(_BARS_LEFT + least * scale, 1)
    parts += [
        f'<path d="M{x} {_TOP - 6}V{bottom + 4}" stroke="#222" stroke-dasharray="4 3"/>',
        _text(x, bottom + 20, f"${least / days:,.0f} if every pod could move for nothing", anchor="middle"),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"


def _text(x, y, words, *, size=13, weight="normal", anchor="start"):
    style = f'font-size="{size}" font-weight="{weight}" text-anchor="{anchor}" fill="#222"'
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'
