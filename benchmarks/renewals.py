"""Advice on three years of Snowflake's demand, each judged on the year after it, beside the look-backs."""

import csv
import gzip
from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np

from harness.market import MissingError
from harness.world import DATA
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.billing.offers import Holding
from zonal_ri.billing.renewals import HOURS_A_YEAR, Action, Adviser
from zonal_ri.billing.worth import Forecast

DEMAND = DATA / "traces/hourly_normalized.csv.gz"
RI_SHARE = 0.59  # of the On-Demand price
TUNED_ON, HELD_OUT = ("1", "2"), ("3", "4")

_FIRST_HOUR = datetime.fromisoformat("2021-02-01")
_HOURS = 26_280
_MOST_SLOTS = 2000  # twice any peak, so that the advice may choose any level
_DECISIONS = [
    (datetime.fromisoformat(f"{2021 + month // 12}-{month % 12 + 1:02}-01") - _FIRST_HOUR)
    // timedelta(hours=1)
    for month in range(4, 26)  # May 2021 to February 2023
]


def run():
    if not DEMAND.is_file():
        raise MissingError("it needs the demand in ../shared/data")
    demand = _read()
    rules = {
        "The coming year (hindsight)": lambda known, hour: _levels(known, hour, hour + HOURS_A_YEAR),
        **{f"The last {days} days": _looking_back(days) for days in (7, 30, 60)},
        "renewals, told of one Region at a time": _each_region_alone,
        "renewals": _advised,
    }
    yield [
        "Saved, and purchases that lost",
        ">Regions 1 and 2 (tuned on)",
        ">3 and 4 (held out)",
        ">All four",
    ]
    for name, rule in rules.items():
        yield [
            name,
            *(_judged(rule, demand, regions) for regions in (TUNED_ON, HELD_OUT, TUNED_ON + HELD_OUT)),
        ]


def _read():
    demand = defaultdict(lambda: np.zeros(_HOURS))
    with gzip.open(DEMAND, "rt") as file:
        for row in csv.DictReader(file):
            key = PoolKey(f"region-{row['REGION_NUM']}a", row["INSTANCE_TYPE"], LINUX, "default")
            hour = (datetime.fromisoformat(row["USAGE_HOUR"]) - _FIRST_HOUR) // timedelta(hours=1)
            demand[key][hour] += float(row["NORM_USAGE"])
    return demand


def _judged(rule, demand, regions):
    """A rule is told only of the Regions on which it is judged."""
    known = {key: hours for key, hours in demand.items() if key.zone[-2] in regions}
    savings, on_demand = [], 0
    for hour in _DECISIONS:
        levels = rule(known, hour)
        for key, hours in known.items():
            year = hours[hour : hour + HOURS_A_YEAR]
            on_demand += year.sum()
            if level := levels.get(key):
                savings.append(np.minimum(year, level).sum() - RI_SHARE * level * HOURS_A_YEAR)
    return f"{sum(savings) / on_demand:.1%}, {sum(each < 0 for each in savings)} of {len(savings)}"


def _levels(known, start, end):
    return {
        key: int(np.quantile(hours[start:end], 1 - RI_SHARE, method="lower")) for key, hours in known.items()
    }


def _looking_back(days):
    return lambda known, hour: _levels(known, hour - 24 * days, hour)


def _advised(known, hour):
    prices = {Product.of(key): 1 for key in known}
    forecast = Forecast.from_hours({key: hours[:hour] for key, hours in known.items()}, prices, {})
    holdings = [
        Holding(id=None, account=None, key=key, count=_MOST_SLOTS, slot_cost=RI_SHARE) for key in known
    ]
    advice = Adviser(holdings, forecast, lambda _: None).advice()
    renewed = {row.pool_id: row.count for row in advice if row.action is Action.RENEW}
    return {key: renewed.get(key.id) for key in known}


def _each_region_alone(known, hour):
    levels = {}
    for zone in {key.zone for key in known}:
        levels |= _advised({key: hours for key, hours in known.items() if key.zone == zone}, hour)
    return levels
