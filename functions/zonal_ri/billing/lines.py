"""The query's rows, in our words. Times are hours since 1970, and money is USD."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.platforms import LINUX, priced_platform
from zonal_ri.accounting.pools import location_of, region_of
from zonal_ri.accounting.times import EPOCH
from zonal_ri.billing.query import Reduced
from zonal_ri.errors import InputError
from zonal_ri.pricing.discounts import Item

Texts = Mapping[str, str]  # one that is missing or null is empty

_HOUR = timedelta(hours=1)
_YEARS = range(2006, 2200)
# Outside us-east-1 a usage type starts with its Region. With no type, it is EC2's first.
_USAGE_TYPE = re.compile(
    r"(?:([A-Z0-9-]+)-)?(BoxUsage|DedicatedUsage|UnusedBox|UnusedDed|HeavyUsage)(?::(\S+))?"
)
_FIRST_TYPE = "m1.small"
_DESCRIPTION = re.compile(
    r"per (On Demand|Dedicated(?: Usage)?|Unused Reservation) (.+) (\S+\.\S+) Instance Hour", re.IGNORECASE
)
_DESCRIBED_PLATFORMS = {"Linux": LINUX, "RHEL": "Red Hat Enterprise Linux", "SUSE": "SUSE Linux"}


class Kind(Enum):
    ON_DEMAND = auto()
    COVERED = auto()  # by an RI or a plan
    FEE = auto()  # what a commitment costs, used or not
    UNUSED = auto()  # only FOCUS has these


@dataclass(frozen=True, kw_only=True, eq=False)
class Lines:
    """The rows that differ only in their time."""

    kind: Kind
    account: str
    item: Item | None  # None for a plan's fee, and for its use by another service
    commitment: str  # its ARN
    texts: Texts
    starts: np.ndarray
    ends: np.ndarray
    numbers: Mapping[str, np.ndarray]  # NaN where the bill does not say

    @property
    def amount(self) -> np.ndarray:
        return np.asarray(np.nan_to_num(self.numbers["amount"]))

    @property
    def is_usage(self) -> bool:
        return self.kind in (Kind.ON_DEMAND, Kind.COVERED)


class Hours(NamedTuple):
    """The clock hours that a bill spans. An array by hour has one number for each."""

    first: int
    length: int

    def zeros(self) -> np.ndarray:
        return np.zeros(self.length)

    def touched_by(self, start: float, end: float) -> slice:
        return slice(int(start) - self.first, int(np.ceil(end)) - self.first)

    def spread(self, lines: Lines, values: np.ndarray) -> np.ndarray:
        """By hour. A row of a day or a month is shared out evenly."""
        is_short = lines.ends - np.floor(lines.starts) <= 1
        hours = lines.starts[is_short].astype(int) - self.first
        by_hour = np.bincount(hours, values[is_short], self.length)[: self.length].astype(float)
        for row in np.flatnonzero(~is_short):
            span = self.touched_by(lines.starts[row], lines.ends[row])
            by_hour[span] += values[row] / (span.stop - span.start)
        return by_hour

    def instance_hours(self, several: Iterable[Lines]) -> np.ndarray:
        return sum((self.spread(lines, lines.amount) for lines in several), self.zeros())

    def time_of(self, position: int) -> datetime:
        return time_at(self.first + int(position))


def time_at(hours: float) -> datetime:
    return EPOCH + hours * _HOUR


def hours_at(time: datetime) -> float:
    return (time - EPOCH) / _HOUR


def parse_time(text: str | None) -> datetime:
    try:
        time = datetime.fromisoformat((text or "").strip().removesuffix(" UTC"))
    except ValueError:
        time = EPOCH
    if time.year not in _YEARS:
        raise InputError(
            f"the bill has the time {text!r:.40}, where AWS writes one like 2026-07-01T12:00:00Z: "
            "was it saved from a spreadsheet?"
        )
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def lines_of(reduced: Reduced) -> Iterator[Lines]:
    """Raises InputError."""
    starts = np.array([hours_at(parse_time(start)) for start, _ in reduced.periods])
    ends = np.array([_exclusive(parse_time(end)) for _, end in reduced.periods])
    if any(ends < starts):
        raise InputError("a row of the bill ends before it starts")
    bounds = np.searchsorted(reduced.text_of, np.arange(len(reduced.texts) + 1))
    for raw, (first, last) in zip(reduced.texts, pairwise(bounds), strict=True):
        texts = {name: "" if text in (None, "NULL") else str(text).strip() for name, text in raw.items()}
        kind = _kind_of(texts)
        item = _item_of(texts, kind)
        numbers = {name: values[first:last] for name, values in reduced.numbers.items()}
        if kind is Kind.ON_DEMAND and not item:  # Spot, or an instance on a Dedicated Host
            continue
        _check(texts, kind, numbers)
        periods = reduced.period_of[first:last]
        yield Lines(
            kind=kind,
            account=account_in(texts["account"]),
            item=item,
            commitment="" if kind is Kind.ON_DEMAND else texts["commitment"],
            texts=texts,
            starts=starts[periods],
            ends=ends[periods],
            numbers=numbers,
        )


def account_in(text: str) -> str:
    """A spreadsheet drops an id's leading zeros."""
    if not re.fullmatch(r"[0-9]{1,13}", text):
        raise InputError(f"the bill has the account id {text!r:.40}: was it saved from a spreadsheet?")
    return text.zfill(12)


def _exclusive(end: datetime) -> float:
    """An RI's month, and its term, end a second early."""
    return hours_at(end + timedelta(seconds=end.second == 59))


def _kind_of(texts: Texts) -> Kind:
    if texts["status"] == "Unused":
        return Kind.UNUSED
    if texts["kind"] in ("RIFee", "SavingsPlanRecurringFee", "Purchase"):
        return Kind.FEE
    return Kind.ON_DEMAND if texts["kind"] == "Usage" and texts["status"] != "Used" else Kind.COVERED


def _check(texts: Texts, kind: Kind, numbers: Mapping[str, np.ndarray]) -> None:
    if kind is not Kind.ON_DEMAND and texts["commitment"].count(":") < 5:
        raise InputError(
            f"the bill's {texts['kind']} rows name no commitment: "
            "export it with reservation_reservation_a_r_n "
            "and savings_plan_savings_plan_a_r_n"
        )
    for name in {Kind.ON_DEMAND: ("amount", "cost"), Kind.COVERED: ("amount",)}.get(kind, ()):
        if np.isnan(numbers[name]).any():
            raise InputError(f"a row of the bill, for {texts['usage_type'] or 'EC2'}, has no {name}")


def _item_of(texts: Texts, kind: Kind) -> Item | None:
    """What ran or, on a commitment's own row, what it was bought for."""
    if found := _USAGE_TYPE.fullmatch(texts["usage_type"]):
        prefix, use, instance_type = found[1], found[2], found[3] or _FIRST_TYPE
        platform = LINUX
    elif found := _DESCRIPTION.search(texts["description"]):
        prefix, use, instance_type = None, found[1], found[3]
        platform = _DESCRIBED_PLATFORMS.get(found[2], found[2])
    else:
        return None
    platform = priced_platform(texts["operation"]) if texts["operation"] else platform
    tenancy = "dedicated" if "Ded" in use or texts["tenancy"] == "Dedicated" else "default"
    zone = next((each for each in (texts["ri_zone"], texts["zone"]) if each != region_of(each)), None)
    region_of_its_ri = texts["commitment"].split(":")[3:4] if ":ec2:" in texts["commitment"] else ()
    location = location_of(zone) if zone else next(iter(region_of_its_ri), prefix or "us-east-1")
    is_an_empty_slot = use.startswith("Unused")
    product = Product(location, instance_type, platform, tenancy)
    return Item(product, None if is_an_empty_slot else zone, is_an_empty_slot)
