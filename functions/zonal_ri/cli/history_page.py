"""The history as one page, with no script and nothing to fetch, so that it can be mailed or printed."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from importlib.resources import files

from zonal_ri.accounting.history import HOUR, Totals, total_of
from zonal_ri.accounting.pools import key_of, region_of
from zonal_ri.accounting.slot_savings import Saving, Savings, sum_of
from zonal_ri.accounting.users import User
from zonal_ri.cli.history_plots import Series, figure, share, strip, swatch
from zonal_ri.cli.history_statement import Statement, bases, dollars, hours, percent, saved, why_unpriced
from zonal_ri.cli.markup import Content, Markup, element
from zonal_ri.cli.users import kind_in_words, tag_in_words

_TITLE = "Zonal RI statement"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_BARS = 62
_MOST_IN_A_STRIP = 31
_MOST_ROWS = 30
_MOST_CAVEATS = 10
_PICTURE = "picture"

_ABOUT_POOLS = "The highest idle cost is first. The bars show the used, idle and unknown shares over time."
_SMALL_PRINT = (
    "A slot is one Zonal Reserved Instance (RI). The RIs are paid for whether they are used or not, so their "
    "cost is not taken off the saving, and the idle cost is no part of it.",
    "These figures come from zonal-ri's own count of running instances, and are not AWS's bill. Prices are "
    "in USD, before any Savings Plan, regional RI or negotiated discount, and list prices are today's.",
)


def page(statement: Statement) -> str:
    style = files(__package__).joinpath("history_page.css").read_text("ascii")
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", f"{_TITLE}, {_days(statement)}" if statement.totals else _TITLE),
        element("style", Markup(style)),
    )
    if statement.totals:
        content: Content = _sections(statement)
    else:
        content = [element("p", _sentence(line)) for line in statement.caveats]
    body = element("body", element("h1", _TITLE), element("p", _subject(statement), class_="soft"), content)
    # Mail may break a long line anywhere.
    return "<!doctype html>\n" + element("html", head, body, lang="en").source.replace("<tr>", "\n<tr>")


def _sections(statement: Statement) -> Iterator[Content]:
    savings = statement.savings
    yield _tiles(statement)
    yield _caveats(statement)
    yield _charts(statement)
    if statement.total.used:
        yield element("h2", "How the saving is priced"), _bases(savings.total)
        owners = [(_owner(owner), each) for owner, each in savings.by_owner.items()]
        yield element("h2", "By owner"), _split("Owner", owners)
    if savings.by_tag:
        tags = [(tag_in_words(tag), each) for tag, each in savings.by_tag.items()]
        yield element("h2", "By tag"), _split("Tag", tags)
    yield element("h2", "By pool"), element("p", _ABOUT_POOLS, class_="soft"), _pools(statement)
    yield element("footer", (element("p", text) for text in _SMALL_PRINT))


def _days(statement: Statement) -> str:
    first, last = min(statement.totals)[0], max(statement.totals)[0]
    if first.day == 1 and (last + timedelta(days=1)).day == 1 and last - first < timedelta(days=31):
        return f"{first:%B %Y}"
    return " to ".join(dict.fromkeys((first.isoformat(), last.isoformat())))


def _subject(statement: Statement) -> str:
    regions = sorted({region_of(pool_id.partition("/")[0]) for pool_id in statement.pools})
    period = statement.period if statement.totals else None
    return " · ".join(filter(None, (period, statement.account and f"Account {statement.account}", *regions)))


def _tiles(statement: Statement) -> Markup:
    total, saving = statement.total, statement.savings.total
    counted = total.used + total.idle
    idle_cost = dollars(total.idle_cost)
    if total.idle_cost is None and total.priced_idle_cost:
        idle_cost = f"at least {dollars(total.priced_idle_cost)}"
    pools = "1 pool" if len(statement.pools) == 1 else f"{len(statement.pools):,} pools"
    tiles = (
        (
            "Used slots saved",
            saved(saving) if counted else "unknown",
            f"Basis: {bases(saving)}" if saving.time else "No use was counted",
        ),
        ("Idle slots cost", idle_cost if counted else "unknown", f"{hours(total.idle)} idle slot-hours"),
        (
            "Slots in use",
            percent(total.used, counted) if counted else "unknown",
            f"{hours(total.used)} of {hours(counted)} counted slot-hours, in {pools}",
        ),
    )
    return element("div", (_tile(*each) for each in tiles), class_="tiles")


def _tile(name: str, value: str, note: str) -> Markup:
    """A figure's "at least" goes with its name, to leave the figure one line."""
    qualifier, _, number = value.rpartition(" ")
    return element("div", f"{name} {qualifier}".strip(), element("b", number), element("small", note))


def _caveats(statement: Statement) -> Markup | None:
    total, saving = statement.total, statement.savings.total
    lines = []
    if total.unknown:
        lines.append(
            f"No sweep could count {hours(total.unknown)} slot-hours ({percent(total.unknown, total.time)}). "
            "They are in neither the saving nor the idle cost."
        )
    if saving.unpriced_time:
        lines.append(why_unpriced(saving))
    if total.why_no_cost:
        lines.append(f"Some idle time has no price: {total.why_no_cost}.")
    lines += map(_sentence, statement.caveats[:_MOST_CAVEATS])
    if len(statement.caveats) > _MOST_CAVEATS:
        lines.append(f"There are {len(statement.caveats) - _MOST_CAVEATS:,} more such warnings.")
    if not lines:
        return None
    items = element("ul", (element("li", line) for line in lines))
    return element("div", element("h2", "What these figures leave out"), items, class_="caveats")


def _charts(statement: Statement) -> Content:
    periods = statement.periods(_MOST_BARS)
    totals, savings = [], []
    for period in periods:
        pools = statement.pools_in(period)
        totals.append(total_of(pools.values()))
        savings.append(Savings.of(pools, statement.list_prices).total)
    saved_on = [
        Series("Cost elsewhere", "elsewhere", [each.elsewhere for each in savings]),
        Series("List price", "list", [each.list_price for each in savings]),
    ]
    idle = [Series("Idle cost", "idle", [each.priced_idle_cost for each in totals])]
    figures = (
        figure("Slot-hours", periods, _slot_hours(totals), lambda number: f"{number:,.2f}"),
        figure("Saved", periods, saved_on, dollars),
        figure("Idle cost", periods, idle, dollars),
    )
    title = "By day" if len(periods[0]) == 1 else f"By {len(periods[0])} days"
    return element("h2", title), element("div", figures, class_="charts")


def _slot_hours(totals: Sequence[Totals]) -> list[Series]:
    return [
        Series("Used", "used", [each.used / HOUR for each in totals]),
        Series("Idle", "idle", [each.idle / HOUR for each in totals]),
        Series("Unknown", "unknown", [each.unknown / HOUR for each in totals]),
    ]


def _bases(saving: Saving) -> Markup:
    def row(colour: str, name: str, meaning: str, time: int, amount: float | None) -> list[Content]:
        heading = swatch(colour), name, element("small", meaning)
        return [heading, hours(time), percent(time, saving.time), dollars(amount)] if time else []

    rows = (
        row(
            "elsewhere",
            "Cost elsewhere",
            "Work that zonal-ri steered into a slot, at the price of the cheapest node that its own NodePool "
            "could have launched for it. A small pod in a large slot saves only a small node.",
            saving.elsewhere_time,
            saving.elsewhere,
        ),
        row(
            "list",
            "List price",
            "Instances whose owners chose the type themselves, at that type's On-Demand price.",
            saving.list_price_time,
            saving.list_price,
        ),
        row("unknown", "Unpriced", "Used time for which neither price is known.", saving.unpriced_time, None),
    )
    return _table(["Basis", "Slot-hours", "Share", "Saved"], filter(None, rows))


def _owner(owner: User) -> Content:
    if owner.name is None:
        return kind_in_words(owner), owner.cluster and element("small", f"in {owner.cluster}")
    where = f" in {owner.cluster}" if owner.cluster else ""
    return owner.name, element("small", kind_in_words(owner), where)


def _split(title: str, rows: Sequence[tuple[Content, Saving]]) -> Markup:
    largest = max(each.priced for _, each in rows)
    rest = None
    if len(rows) > _MOST_ROWS + 1:
        others = sum_of(each for _, each in rows[_MOST_ROWS:])
        rest = [f"{len(rows) - _MOST_ROWS:,} more", None, _used(others), *_saved(others), saved(others)]
        rows = rows[:_MOST_ROWS]

    def cells(name: Content, saving: Saving) -> list[Content]:
        parts = [("elsewhere", saving.elsewhere), ("list", saving.list_price)]
        bar = share("The saving, beside the largest", parts, largest) if saving.priced else None
        return [name, bar, _used(saving), *_saved(saving), saved(saving)]

    table = _table(
        [title, _PICTURE, "Used h", "Elsewhere", "List price", "Saved"], (cells(*row) for row in rows), rest
    )
    return element("div", table, class_="split")


def _pools(statement: Statement) -> Markup:
    periods = statement.periods(_MOST_IN_A_STRIP)
    rows = (
        [
            _pool(pool_id),
            _strip(statement, periods, pool_id),
            *_figures(each, statement.savings.by_pool[pool_id]),
        ]
        for pool_id, each in statement.pools.items()
    )
    total = ["Total", None, *_figures(statement.total, statement.savings.total)]
    titles = [
        "Pool",
        _PICTURE,
        "Used h",
        "Idle h",
        "Unknown h",
        "Idle cost",
        "Saved, elsewhere",
        "Saved, list price",
    ]
    return _table(titles, rows, total if len(statement.pools) > 1 else None)


def _pool(pool_id: str) -> Content:
    if (key := key_of(pool_id)) is None:
        return pool_id
    tenancy = "" if key.tenancy == "default" else f", {key.tenancy}"
    return key.instance_type, element("small", f"{key.zone}, {key.platform}{tenancy}")


def _strip(statement: Statement, periods: Sequence[Sequence[date]], pool_id: str) -> Markup:
    totals = [statement.in_period(period, pool_id) for period in periods]
    return strip("The shares that were used, idle and unknown, over time", _slot_hours(totals))


def _figures(totals: Totals, saving: Saving) -> list[Content]:
    return [
        _used(saving),
        hours(totals.idle),
        hours(totals.unknown),
        dollars(totals.idle_cost),
        *_saved(saving),
    ]


def _used(saving: Saving) -> Content:
    unpriced = element("small", f"{hours(saving.unpriced_time)} unpriced") if saving.unpriced_time else None
    return hours(saving.time), unpriced


def _saved(saving: Saving) -> list[Content]:
    """On each basis. A dash says that no time was priced on it."""
    return [
        dollars(saving.elsewhere) if saving.elsewhere_time else "-",
        dollars(saving.list_price) if saving.list_price_time else "-",
    ]


def _table(
    titles: Sequence[str], rows: Iterable[Sequence[Content]], last: Sequence[Content] | None = None
) -> Markup:
    """A narrow screen has no row of titles, so each cell carries its own."""

    def line(cells: Sequence[Content]) -> Markup:
        made = (
            element("td", cell, class_=_PICTURE)
            if title == _PICTURE
            else element("td", cell, data_title=title)
            for title, cell in zip(titles[1:], cells[1:], strict=True)
        )
        return element("tr", element("th", cells[0], scope="row"), made)

    head = element("tr", (element("th", None if title == _PICTURE else title) for title in titles))
    foot = element("tfoot", line(last)) if last else None
    return element("table", element("thead", head), element("tbody", map(line, rows)), foot)


def _sentence(line: str) -> str:
    """A warning may start with an id, whose case must stay."""
    first_word = line.partition(" ")[0]
    return (line[:1].upper() + line[1:] if first_word.isalpha() else line).removesuffix(".") + "."
