"""The one query that reduces a bill to hourly usage. DuckDB and Athena run the same text.

It only picks and adds up rows. Their text is interpreted in lines.py, once for each distinct value.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from zonal_ri.errors import InputError

PERIOD = ("starts", "ends")
KEYS = (
    "kind",
    "status",
    "payer",
    "account",
    "usage_type",
    "description",
    "operation",
    "zone",
    "commitment",
    "currency",
)
# These are read only from a commitment's own rows.
TERMS = ("ri_zone", "ri_count", "tenancy", "term_start", "term_end", "ri_class", "payment", "invoice", "unit")
SUMS = (
    *("amount", "cost", "effective_cost"),
    *("upfront", "idle_hours", "idle_fee", "idle_upfront"),  # of an RI
    *("committed", "plan_used"),  # of a plan
)
RATES = ("list_price", "plan_rate")
NUMBERS = (*SUMS, *RATES)

_NUMERIC_TYPE = re.compile(r"double|float|real|decimal|(tiny|small|big|huge)?int", re.IGNORECASE)
_INSTANCE_HOURS = " OR ".join(
    f"usage_type LIKE '%{word}%'" for word in ("BoxUsage", "DedicatedUsage", "UnusedBox", "UnusedDed")
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    name: str
    columns: Mapping[str, str]  # by our name: the bill's names for it, of which the first that it has is used
    required: Sequence[str]
    wanted: str  # the condition for a row to be kept
    is_a_commitments: str  # the condition for a row to be a commitment's own


# The legacy CSV's names differ from these only in case and punctuation.
CUR = Format(
    name="Cost and Usage Report",
    columns={
        "starts": "line_item_usage_start_date",
        "ends": "line_item_usage_end_date",
        "kind": "line_item_line_item_type",
        "service": "line_item_product_code",
        "payer": "bill_payer_account_id",
        "account": "line_item_usage_account_id",
        "usage_type": "line_item_usage_type",
        "operation": "line_item_operation",
        "zone": "line_item_availability_zone",
        "commitment": "reservation_reservation_a_r_n savings_plan_savings_plan_a_r_n",
        "currency": "line_item_currency_code",
        "ri_zone": "reservation_availability_zone",
        "ri_count": "reservation_number_of_reservations",
        "tenancy": "product_tenancy",
        "term_start": "reservation_start_time savings_plan_start_time",
        "term_end": "reservation_end_time savings_plan_end_time",
        "ri_class": "pricing_offering_class",
        "payment": "pricing_purchase_option",
        "invoice": "bill_invoice_id",
        "amount": "line_item_usage_amount",
        "cost": "line_item_unblended_cost",
        "effective_cost": "savings_plan_savings_plan_effective_cost",
        "upfront": "reservation_amortized_upfront_fee_for_billing_period",
        "committed": "savings_plan_total_commitment_to_date",
        "plan_used": "savings_plan_used_commitment",
        "idle_hours": "reservation_unused_quantity",
        "idle_fee": "reservation_unused_recurring_fee",
        "idle_upfront": "reservation_unused_amortized_upfront_fee_for_billing_period",
        "list_price": "pricing_public_on_demand_rate",
        "plan_rate": "savings_plan_savings_plan_rate",
        "line": "identity_line_item_id",
        "resource": "line_item_resource_id",
    },
    required=(*PERIOD, "kind", "service", "account", "usage_type", "operation", "zone", "amount", "cost"),
    wanted=f"""kind IN ('SavingsPlanCoveredUsage', 'SavingsPlanRecurringFee')
        OR service = 'AmazonEC2' AND kind IN ('DiscountedUsage', 'RIFee')
        OR service = 'AmazonEC2' AND kind = 'Usage' AND ({_INSTANCE_HOURS})""",
    is_a_commitments="kind IN ('RIFee', 'SavingsPlanRecurringFee')",
)
FOCUS = Format(
    name="FOCUS export",
    columns={
        "starts": "ChargePeriodStart",
        "ends": "ChargePeriodEnd",
        "kind": "ChargeCategory",
        "status": "CommitmentDiscountStatus",
        "service": "x_ServiceCode ServiceName",
        "payer": "BillingAccountId",
        "account": "SubAccountId",
        "usage_type": "x_UsageType SkuMeter",
        "description": "ChargeDescription",
        "operation": "x_Operation",
        "zone": "AvailabilityZone",
        "commitment": "CommitmentDiscountId",
        "currency": "BillingCurrency",
        "unit": "CommitmentDiscountUnit",
        "amount": "ConsumedQuantity PricingQuantity",
        "cost": "BilledCost",
        "effective_cost": "EffectiveCost",
        "idle_hours": "CommitmentDiscountQuantity",
        "list_price": "ListUnitPrice",
        "resource": "ResourceId",
    },
    required=(*PERIOD, "kind", "status", "service", "account", "zone", "commitment", "amount", "cost"),
    wanted=f"""kind IN ('Usage', 'Purchase') AND (
        commitment LIKE 'arn:%:ec2:%' OR commitment LIKE 'arn:%:savingsplans:%'
        OR service IN ('AmazonEC2', 'Amazon Elastic Compute Cloud')
        AND ({_INSTANCE_HOURS} OR description LIKE '%Instance Hour%'))""",
    is_a_commitments="kind = 'Purchase' OR status = 'Unused'",
)


class NotABillError(InputError):
    """None of the columns is a bill's."""


class Months(NamedTuple):
    """The first and the last that are wanted, as YYYY-MM."""

    first: str | None = None
    last: str | None = None

    def include(self, month: str) -> bool:
        return (self.first or month) <= month <= (self.last or month)


@dataclass(frozen=True)
class Layout:
    """One file's or table's columns."""

    format: Format
    columns: tuple[tuple[str, str], ...]  # each one's name and SQL type

    @classmethod
    def of(cls, columns: Sequence[tuple[str, str]]) -> Self:
        """Raises InputError."""
        layout = max((cls(each, tuple(columns)) for each in (CUR, FOCUS)), key=cls._count_of_required)
        if layout._count_of_required() < 2:
            raise NotABillError(_what_it_is([name for name, _ in columns]))
        for ours in layout.format.required:
            if not layout.has(ours):
                theirs = layout.format.columns[ours].split()[0]
                raise InputError(f"this {layout.format.name} has no column {theirs}: export it with that one")
        if layout.format is FOCUS and not (layout.has("usage_type") or layout.has("description")):
            raise InputError("this FOCUS export has neither SkuMeter nor ChargeDescription to name a type")
        return layout

    def has(self, ours: str) -> bool:
        return bool(self._sources(ours))

    def reduction(self, source: str, months: Months, *, file_number: str = "0") -> str:
        """`source` is a table, or a function that reads files."""
        of_a_commitment = f"FILTER (WHERE {self.format.is_a_commitments})"
        texts = {name: name for name in (*PERIOD, *KEYS)}
        texts |= {name: f"max({name}) {of_a_commitment}" for name in TERMS}
        numbers = {name: f"sum({name})" for name in SUMS} | {name: f"max({name})" for name in RATES}
        # To group or add up a column that the bill lacks would take as long as one that it has.
        results = [
            f"CAST({expression if self.has(name) else 'NULL'} AS {kind}) AS {name}"
            for kind, expressions in (("varchar", texts), ("double", numbers))
            for name, expression in expressions.items()
        ]
        results += ["min(file_number) AS first_file", "max(file_number) AS last_file"]
        rows = self.rows(source, months, file_number=file_number)
        keys = filter(self.has, (*PERIOD, *KEYS))
        return f"SELECT {', '.join(results)} FROM ({rows}) AS kept GROUP BY {', '.join(keys)}"

    def rows(self, source: str, months: Months, *, file_number: str) -> str:
        """Those that matter, under our names."""
        texts = (*PERIOD, *KEYS, *TERMS, "service", "line", "resource")
        renamed = [f"{self._text(name)} AS {name}" for name in texts]
        renamed += [f"{self._number(name)} AS {name}" for name in NUMBERS]
        in_the_months = " AND ".join(self._within(months)) or "true"
        inner = f"SELECT {', '.join(renamed)}, {file_number} AS file_number FROM {source}"
        return f"SELECT * FROM ({inner} WHERE {in_the_months}) AS renamed WHERE {self.format.wanted}"

    def _within(self, months: Months) -> list[str]:
        """Athena reads, and charges for, only the partitions that a condition on their own columns allows."""
        names = {name.lower() for name, _ in self.columns}
        month_of_a_row = [f"substr(CAST({self._text('starts')} AS varchar), 1, 7)"]
        if "billing_period" in names:
            month_of_a_row.append("substr(CAST(billing_period AS varchar), 1, 7)")
        elif names >= {"year", "month"}:
            month_of_a_row.append(
                """CAST("year" AS varchar) || '-' || lpad(CAST("month" AS varchar), 2, '0')"""
            )
        bounds = [f"{sign} '{month}'" for sign, month in zip((">=", "<="), months, strict=True) if month]
        return [f"{month} {bound}" for month in month_of_a_row for bound in bounds]

    def _text(self, ours: str) -> str:
        """A time keeps its type until the rows have been added up, since converting each would be slow."""
        sources = self._sources(ours)
        if ours in PERIOD:
            return quoted(sources[0][0])
        texts = [f"CAST({quoted(name)} AS varchar)" for name, _ in sources]
        if len(texts) > 1:
            return f"coalesce({', '.join(map(_null_if_blank, texts))})"
        return texts[0] if texts else "CAST(NULL AS varchar)"

    def _number(self, ours: str) -> str:
        numbers = [
            f"CAST({quoted(name) if _NUMERIC_TYPE.match(kind) else _null_if_blank(quoted(name))} AS double)"
            for name, kind in self._sources(ours)
        ]
        return (
            f"coalesce({', '.join([*numbers, 'CAST(NULL AS double)'])})"
            if numbers
            else "CAST(NULL AS double)"
        )

    def _sources(self, ours: str) -> list[tuple[str, str]]:
        by_letters = {_letters(name): (name, kind) for name, kind in self.columns}
        wanted = map(_letters, self.format.columns.get(ours, "").split())
        return [by_letters[letters] for letters in wanted if letters in by_letters]

    def _count_of_required(self) -> int:
        return sum(map(self.has, self.format.required))


class Reduced(NamedTuple):
    """The query's rows. Those with the same texts are side by side."""

    layouts: Sequence[Layout]
    texts: list[dict[str, str | None]]  # each distinct set of KEYS and TERMS
    periods: list[tuple[str | None, str | None]]
    text_of: np.ndarray  # [rows] a position in `texts`
    period_of: np.ndarray  # [rows] a position in `periods`
    numbers: dict[str, np.ndarray]  # [rows] each of NUMBERS. A null is NaN


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _null_if_blank(text: str) -> str:
    """FOCUS spells a null out."""
    return f"nullif(nullif({text}, ''), 'NULL')"


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _what_it_is(names: Sequence[str]) -> str:
    if any(re.search(r"\(\$\)|\(Hrs\)|total cost", name, re.IGNORECASE) for name in names):
        return (
            "this is an export from Cost Explorer, which has only totals: "
            "create an hourly Cost and Usage Report under Data Exports"
        )
    return "neither a Cost and Usage Report nor a FOCUS export: its first row names none of their columns"
