"""How a sweep lists its instances: in few calls, and so that a zone's outage fails only that zone.

Each zone is listed apart. But EC2 may cut its pages before it filters them, and then every such listing pages
through the whole fleet. Once the pages look that sparse, the zones that are left are listed in one pass.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.errors import ZonalRiError
from zonal_ri.reconciler.recount import Reconciler

_PAGES_TO_TELL = 5

Zones = Mapping[str, list[PoolKey]]


class Listing(NamedTuple):
    read_at: int
    instances: dict[str, Instance]  # by id


class _SparsePagesError(Exception):
    pass


@dataclass
class Lister:
    reconciler: Reconciler
    states: Callable[[list[PoolKey]], Collection[str]]  # which are worth listing for these pools
    concerning: Callable[[list[PoolKey]], AbstractContextManager[None]]  # notes a failure, and goes on
    # What the unfinished listings showed. The next one may trail them, and any sign of an instance counts.
    glimpses: list[Sighting] = field(default_factory=list)

    def by_zone(self, zones: Zones, *, may_join: bool = True) -> dict[str, Listing]:
        """A zone that could not be read is left out."""
        listings: dict[str, Listing] = {}
        left = dict(zones)
        try:
            for zone, keys in zones.items():
                with self.concerning(keys):
                    listings[zone] = self._list(keys, unless_sparse=may_join and len(left) > 1)
                del left[zone]
        except _SparsePagesError:
            listings |= self._in_one_pass(left) or self.by_zone(left, may_join=False)
        return listings

    def _in_one_pass(self, zones: Zones) -> dict[str, Listing] | None:
        """None if that fails, as it does in any one zone's outage."""
        try:
            read_at, instances = self._list(list(chain(*zones.values())), unless_sparse=False)
        except ZonalRiError:
            return None
        return {
            zone: Listing(read_at, {name: each for name, each in instances.items() if each.zone == zone})
            for zone in zones
        }

    def _list(self, keys: list[PoolKey], *, unless_sparse: bool) -> Listing:
        ec2, read_at = self.reconciler.ec2, self.reconciler.now()
        pages: list[list[Instance]] = []

        def on_page(page: list[Instance]) -> None:
            pages.append(page)
            if unless_sparse and len(pages) == _PAGES_TO_TELL and _are_sparse(pages, ec2.page_size):
                raise _SparsePagesError

        types, zones = {key.instance_type for key in keys}, sorted({key.zone for key in keys})
        try:
            return Listing(read_at, ec2.listing(types, zones, self.states(keys), on_page))
        except (_SparsePagesError, ZonalRiError):
            # An odd record may have no id, and so could not be told from its copy in the next listing.
            self.glimpses += [Sighting(each.id, each, read_at) for each in chain(*pages) if not each.problem]
            raise


def _are_sparse(pages: list[list[Instance]], page_size: int) -> bool:
    return sum(map(len, pages)) < len(pages) * page_size / 2
