"""Writes a made-up bill as AWS delivers one.

The Zonal RIs' and plans' rows follow its documentation alone.
"""

import csv
import gzip
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from zonal_ri.accounting.pools import region_of
from zonal_ri.accounting.times import iso

Row = dict[str, Any]

HOUR = timedelta(hours=1)
_NAME = "sandbox"


class BillFormat(StrEnum):
    CUR2 = "cur2"
    LEGACY = "legacy"
    FOCUS = "focus"


class Bought(NamedTuple):
    """An RI, whose unit is one of its instances, or a plan, whose unit is a dollar an hour."""

    id: str
    account: str
    units: float
    start: datetime
    end: datetime
    instance_type: str | None = None  # None for a plan
    zone: str | None = None
    unit_cost: float = 1  # USD an hour
    family: str | None = None  # of an EC2 Instance plan
    region: str = "us-east-1"

    @property
    def arn(self) -> str:
        if self.instance_type:
            return f"arn:aws:ec2:{self.region}:{self.account}:reserved-instances/{self.id}"
        return f"arn:aws:savingsplans::{self.account}:savingsplan/{self.id}"

    @property
    def usage_type(self) -> str:
        if self.instance_type:
            return f"HeavyUsage:{self.instance_type}"
        return f"EC2SP:{self.family}.1yrNoUpfront" if self.family else "ComputeSP:1yrNoUpfront"


Used = dict[tuple[Bought | None, datetime], float]  # units, by commitment and hour


class Charge(NamedTuple):
    """Some Linux instance-hours."""

    hour: datetime
    account: str
    zone: str
    instance_type: str
    amount: float
    list_price: float
    under: Bought | None = None
    rate: float = 1  # the commitment's units that one of them takes
    use: str = "BoxUsage"

    @property
    def usage_type(self) -> str:
        prefix = "" if region_of(self.zone) == "us-east-1" else "USW2-"
        return f"{prefix}{self.use}:{self.instance_type}"


@dataclass(frozen=True, kw_only=True)
class MadeUpBill:
    payer: str
    start: datetime
    end: datetime
    commitments: Sequence[Bought]
    charges: Sequence[Charge]

    def rows(self, style: BillFormat) -> list[Row]:
        if style is BillFormat.FOCUS:
            return list(self._focus())
        rows = list(self._cur())
        return (
            [{_legacy_name(name): row[name] for name in row} for row in rows]
            if style is BillFormat.LEGACY
            else rows
        )

    def deliver(self, folder: Path, style: BillFormat) -> None:
        """A file and a manifest for each month."""
        by_month = defaultdict(list)
        for row in self.rows(style):
            by_month[next(iter(row.values()))[:7]].append(row)
        for month, rows in by_month.items():
            key = f"data/BILLING_PERIOD={month}/{_NAME}-00001.csv.gz"
            manifest = folder / f"metadata/BILLING_PERIOD={month}/{_NAME}-Manifest.json"
            for path in (folder / key, manifest):
                path.parent.mkdir(parents=True, exist_ok=True)
            write_csv(folder / key, rows)
            manifest.write_text(json.dumps({"dataFiles": [f"s3://{_NAME}/{key}"]}), encoding="utf-8")

    def _hours_of(self, bought: Bought) -> list[datetime]:
        hours = (self.start + number * HOUR for number in range((self.end - self.start) // HOUR))
        return [hour for hour in hours if bought.start < hour + HOUR and hour < bought.end]

    def _used(self) -> Used:
        used: Used = defaultdict(float)
        for each in self.charges:
            used[each.under, each.hour] += each.amount * each.rate
        return used

    def _cur(self) -> Iterator[Row]:
        for each in self.charges:
            row = self._cur_row(each.hour, each.hour + HOUR, each.account, each.usage_type, each.amount)
            row |= {
                "line_item_availability_zone": each.zone,
                "pricing_public_on_demand_rate": each.list_price,
            }
            if each.under is None:
                yield row | _costing("Usage", each.amount * each.list_price)
            elif each.under.instance_type:
                yield row | _costing("DiscountedUsage", 0) | {"reservation_reservation_a_r_n": each.under.arn}
            else:
                row |= {
                    "savings_plan_savings_plan_a_r_n": each.under.arn,
                    "savings_plan_savings_plan_rate": each.rate,
                }
                yield row | _costing("SavingsPlanCoveredUsage", each.amount * each.list_price)
                negation = _costing("SavingsPlanNegation", -each.amount * each.list_price)
                yield row | negation | {"line_item_usage_amount": -each.amount}
        used = self._used()
        for bought in self.commitments:
            yield from (self._ri_fees if bought.instance_type else self._plan_fees)(bought, used)

    def _ri_fees(self, ri: Bought, used: Used) -> Iterator[Row]:
        by_month = defaultdict(list)
        for hour in self._hours_of(ri):
            by_month[hour.year, hour.month].append(hour)
        for hours in by_month.values():
            reserved = ri.units * len(hours)
            idle = reserved - sum(used[ri, hour] for hour in hours)
            last_second = hours[-1] + HOUR - timedelta(seconds=1)
            yield self._cur_row(hours[0], last_second, ri.account, ri.usage_type, reserved) | {
                **_costing("RIFee", reserved * ri.unit_cost),
                "reservation_reservation_a_r_n": ri.arn,
                "reservation_availability_zone": ri.zone,
                "reservation_number_of_reservations": int(ri.units),
                "reservation_start_time": iso(ri.start),
                "reservation_end_time": iso(ri.end),
                "reservation_amortized_upfront_fee_for_billing_period": 0,
                "reservation_unused_quantity": idle,
                "reservation_unused_recurring_fee": idle * ri.unit_cost,
                "reservation_unused_amortized_upfront_fee_for_billing_period": 0,
            }

    def _plan_fees(self, plan: Bought, used: Used) -> Iterator[Row]:
        for hour in self._hours_of(plan):
            yield self._cur_row(hour, hour + HOUR, plan.account, plan.usage_type, 1) | {
                **_costing("SavingsPlanRecurringFee", plan.units),
                "line_item_product_code": "ComputeSavingsPlans",
                "savings_plan_savings_plan_a_r_n": plan.arn,
                "savings_plan_total_commitment_to_date": plan.units,
                "savings_plan_used_commitment": used[plan, hour],
                "savings_plan_end_time": iso(plan.end),
            }

    def _cur_row(self, start: datetime, end: datetime, account: str, usage_type: str, amount: float) -> Row:
        return {
            "line_item_usage_start_date": iso(start),
            "line_item_usage_end_date": iso(end),
            "bill_payer_account_id": self.payer,
            "line_item_usage_account_id": account,
            "line_item_product_code": "AmazonEC2",
            "line_item_usage_type": usage_type,
            "line_item_operation": "RunInstances",
            "line_item_availability_zone": None,
            "line_item_usage_amount": amount,
            "line_item_currency_code": "USD",
        }

    def _focus(self) -> Iterator[Row]:
        for each in self.charges:
            row = self._focus_row(each.hour, each.account, each.usage_type, each.zone, each.under)
            cost = each.amount * (each.rate * each.under.unit_cost if each.under else each.list_price)
            yield row | {
                "CommitmentDiscountStatus": each.under and "Used",
                "ConsumedQuantity": each.amount,
                "ListUnitPrice": each.list_price,
                "BilledCost": 0 if each.under else cost,
                "EffectiveCost": cost,
            }
        used = self._used()
        for bought in self.commitments:
            for hour in self._hours_of(bought):
                row = self._focus_row(hour, bought.account, bought.usage_type, bought.zone, bought)
                yield row | {"ChargeCategory": "Purchase", "BilledCost": bought.units * bought.unit_cost}
                if idle := round(bought.units - used[bought, hour], 9):
                    unused = {"CommitmentDiscountQuantity": idle, "EffectiveCost": idle * bought.unit_cost}
                    yield row | unused | {"CommitmentDiscountStatus": "Unused"}

    def _focus_row(
        self, hour: datetime, account: str, usage_type: str, zone: str | None, under: Bought | None
    ) -> Row:
        return {
            "ChargePeriodStart": iso(hour),
            "ChargePeriodEnd": iso(hour + HOUR),
            "ChargeCategory": "Usage",
            "BillingAccountId": self.payer,
            "SubAccountId": account,
            "x_ServiceCode": "AmazonEC2",
            "SkuMeter": usage_type,
            "x_Operation": "RunInstances",
            "AvailabilityZone": zone,
            "CommitmentDiscountId": under and under.arn,
            "CommitmentDiscountStatus": None,
            "ConsumedQuantity": None,
            "BillingCurrency": "USD",
            "BilledCost": 0,
            "EffectiveCost": 0,
        }


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    listed = list(rows)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in listed for name in row)))
        writer.writeheader()
        writer.writerows(listed)


def _costing(kind: str, cost: float) -> Row:
    return {"line_item_line_item_type": kind, "line_item_unblended_cost": cost}


def _legacy_name(name: str) -> str:
    """line_item_usage_type is lineItem/UsageType."""
    words = name.split("_")
    length = 2 if name.startswith(("line_item", "savings_plan")) else 1
    group = words[0] + "".join(word.title() for word in words[1:length])
    return f"{group}/{''.join(word.title() for word in words[length:])}"
