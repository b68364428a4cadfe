"""Savings Plans and their rates, from AWS."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from sys import intern
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from zonal_ri import aws, cache
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.times import iso
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inventory import commitment_records as records
from zonal_ri.inventory.records import MAX_DOLLARS
from zonal_ri.inventory.validation import Document

Rates = dict[Product, float]

_LARGEST_PAGE = 1000
# A rate is fixed for the plan's term, but the plan gains rates as EC2 gains instance types.
_RATES_CACHED_FOR = timedelta(days=1)
_Rate = Annotated[float, Field(gt=0, le=MAX_DOLLARS)]
_ROWS = TypeAdapter(Annotated[list[tuple[str, str, str, str, _Rate]], Field(min_length=1)])

# A long-running command reads again every few minutes, and need not parse the same rates each time.
_in_memory: dict[Path, cache.Copy[Rates]] = {}


def plan_pages(client: Any) -> list[Document]:
    with aws.calling("savingsplans:DescribeSavingsPlans"):
        return list(_pages(client.describe_savings_plans))


class PlanRates:
    """One plan's rates for EC2. The locations are a Region, and then its Local and Wavelength Zones."""

    def __init__(self, client: Any, plan_id: str, locations: Sequence[str], now: datetime) -> None:
        self.plan_id = plan_id
        self.warnings: list[str] = []
        self._client = client
        self._locations = list(locations)
        self._now = now
        self._path = cache.place("rates", client.meta.endpoint_url, plan_id, self._locations).with_suffix(
            ".json"
        )
        self._copy = _in_memory.get(self._path) or cache.read(self._path, _from_rows)
        if self._copy:
            _in_memory[self._path] = self._copy

    @property
    def cached(self) -> bool:
        return self._copy is not None and self._copy.is_fresh(self._now, _RATES_CACHED_FOR)

    def read(self) -> Rates:
        """If AWS cannot be read, an expired copy will do, since none of its rates can have changed."""
        if self._copy and self.cached:
            return self._copy.content
        try:
            rates = self._download()
        except AwsError as error:
            if not self._copy:
                raise
            used = f"the copy of {iso(self._copy.saved_at)} is used"
            self.warnings.append(f"the rates of plan {self.plan_id} were not read, so {used}: {error}")
            return self._copy.content
        _in_memory[self._path] = cache.Copy(self._now, rates)
        try:
            cache.write(self._path, self._now, [(*product, rate) for product, rate in rates.items()])
        except OSError as error:
            self.warnings.append(f"rates were not cached in {self._path.parent}: {error.strerror}")
        return rates

    def _download(self) -> Rates:
        """Each page is parsed and dropped, because its rows are many times the size of their rates."""
        action = "savingsplans:DescribeSavingsPlanRates"
        filters = [{"name": "region", "values": self._locations}, {"name": "productType", "values": ["EC2"]}]
        pages = _pages(self._client.describe_savings_plan_rates, savingsPlanId=self.plan_id, filters=filters)
        rates: Rates = {}
        try:
            with aws.calling(action):
                for page in pages:
                    for product, rate in records.rates(page):
                        if rates.setdefault(_compact(*product), rate) != rate:
                            raise InputError(f"two rates for {', '.join(product)}")
        except InputError as error:
            raise AwsError(f"{action}: the reply cannot be read: {error}") from error
        if not rates:
            raise AwsError(f"{action}: AWS lists no EC2 rates in {self._locations[0]}")
        return rates


def _pages(call: Callable[..., Document], **request: object) -> Iterator[Document]:
    """botocore has no paginator for this service."""
    seen = set()
    while True:
        page = call(maxResults=_LARGEST_PAGE, **request)
        yield page
        if not (token := page.get("nextToken")):
            return
        if token in seen:
            raise AwsError("Savings Plans sent the same page twice, so its listing would never end")
        seen.add(token)
        request["nextToken"] = token


def _from_rows(rows: object) -> Rates:
    return {_compact(*row[:4]): row[4] for row in _ROWS.validate_python(rows)}


def _compact(*names: str) -> Product:
    """Thousands of rates repeat the same few names."""
    return Product(*map(intern, names))
