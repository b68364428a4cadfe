"""The sweep: read the RIs, then recount every pool."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.accounting.reserved import judge, pools_of
from zonal_ri.accounting.times import MILLISECOND, from_millis
from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger import items
from zonal_ri.ledger.items import Evidence, PoolItem
from zonal_ri.reconciler.recount import Reconciler, recount

# A lagging read of the RIs can retire a pool by mistake; its claims and evidence must outlive that.
KEEP_RETIRED = 3_600_000


@dataclass
class Swept:
    offerings: list[Offering] = field(default_factory=list)
    failures: dict[PoolKey, ZonalRiError] = field(default_factory=dict)
    # False if a pool failed, or if a sweep that read the RIs later got in first.
    complete: bool = False
    warnings: list[str] = field(default_factory=list)


def sweep(reconciler: Reconciler, *, renew_all: bool) -> Swept:
    """Raises if the RIs or the ledger cannot be read. Other failures concern only their own pools."""
    return _Sweep(reconciler, renew_all).run()


class _Sweep:
    def __init__(self, reconciler: Reconciler, renew_all: bool) -> None:
        self.reconciler, self.store, self.renew_all = reconciler, reconciler.store, renew_all
        self.result = Swept()
        self.read_at = reconciler.now()
        self.valid_until = self.read_at + reconciler.settings.max_age // MILLISECOND
        self.header, self.stored = items.read_public(self.store.table)
        self.evidence: dict[PoolKey, Evidence | None] = {}
        self.sightings: defaultdict[PoolKey, list[Sighting]] = defaultdict(list)

    def run(self) -> Swept:
        pools = self._read_pools()
        keys = pools.keys() | self.stored.keys()
        self._read_instances(keys)
        readable = sorted(keys - self.result.failures.keys())
        if keys and not readable:
            return self.result
        same_since = self.store.announce(pools.values(), self.read_at)
        for key in readable:
            with self._concerning([key]):
                retired = Pool(key, self.stored[key].pool.zone_id if key in self.stored else None)
                self._write(pools.get(key, retired), same_since)
        if same_since is not None and not self.result.failures:
            self.store.complete(self.read_at, self.valid_until)
            self.result.complete = True
        return self.result

    def _read_pools(self) -> dict[PoolKey, Pool]:
        ec2 = self.reconciler.ec2
        # In this order, a modification that we miss has not yet changed the RIs that we saw.
        ris, modifications = ec2.reserved_instances(), ec2.modifications()
        zone_ids = {key.zone: item.pool.zone_id for key, item in self.stored.items() if item.pool.zone_id}
        active = (ri for ri in ris if ri.zonal and ri.state == "active")
        if any(not ri.zone or not (ri.zone_id or ri.zone in zone_ids) for ri in active):
            try:
                zone_ids |= ec2.zone_ids()
            except ZonalRiError as error:  # a zone id is a label, and no count depends on it
                self.result.warnings.append(str(error))
        # An RI must outlast `valid_until`. Readers then need only that one check to stay clear of its End.
        now, until = from_millis(self.read_at), from_millis(self.valid_until)
        verdicts = judge(ris, modifications, zone_ids, now=now, until=until, lag=self.reconciler.settings.lag)
        return pools_of(verdicts, zone_ids)

    def _read_instances(self, keys: Collection[PoolKey]) -> None:
        """One listing a zone, so that a zone's outage fails only its own pools."""
        zones = defaultdict(list)
        for key in sorted(keys):
            zones[key.zone].append(key)
        listings = {}
        for zone, its_keys in zones.items():
            with self._concerning(its_keys):
                read_at = self.reconciler.now()
                listings[zone] = (
                    read_at,
                    self.reconciler.ec2.listing({k.instance_type for k in its_keys}, zone),
                )
        stored = self.store.all_evidence()
        for zone, (read_at, listing) in listings.items():
            for key in zones[zone]:
                with self._concerning([key]):
                    self.evidence[key] = items.decode_evidence(stored.get(key.id, {}))
            self._sort_listing(listing, read_at)
            self._find_missing(zones[zone], listing)

    def _sort_listing(self, listing: dict[str, Instance], read_at: int) -> None:
        for instance in listing.values():
            if instance.pool in self.evidence:
                self.sightings[instance.pool].append(Sighting(instance.id, instance, read_at))
        codes = sorted({i.billed_as for i in listing.values() if i.platform is None})
        self.result.warnings += [f"instances with billing code {code} match no pool" for code in codes]

    def _find_missing(self, keys: list[PoolKey], listing: dict[str, Instance]) -> None:
        """Absence from a listing proves nothing, so ask about each such holder by id."""
        missing = {
            key: ids
            for key in keys
            if (evidence := self.evidence.get(key))
            and (ids := [i for i in evidence.holders if i not in listing or listing[i].pool != key])
        }
        with self._concerning(missing):
            read_at = self.reconciler.now()
            found = self.reconciler.ec2.look_up({i for ids in missing.values() for i in ids})
            for key, ids in missing.items():
                last_swept = max(
                    self.header.swept_at, self.stored[key].observed_at if key in self.stored else 0
                )
                self.sightings[key] += [
                    Sighting(i, found.get(i), read_at, last_swept=last_swept) for i in ids
                ]
            # It may have come back as another type, which the listing was too early to show.
            for instance in found.values():
                if instance.pool in self.evidence and instance.id not in missing.get(instance.pool, ()):
                    self.sightings[instance.pool].append(Sighting(instance.id, instance, read_at))

    def _write(self, pool: Pool, same_since: int | None) -> None:
        key = pool.key
        public = self.stored.get(key)
        if public is None:
            if same_since is None:
                return
            public = self.store.create(key, self.read_at)
        _, public = recount(self.reconciler, key, self.sightings[key], self.evidence[key], public)
        if public is None or same_since is None:
            return
        if pool.retired and self._collectable(public):
            self.store.collect(public)
            return
        if self._due(pool, public, same_since):
            retired_at = (public.retired_at or self.read_at) if pool.retired else 0
            public = self.store.renew(pool, self.read_at, self.valid_until, retired_at)
        if public and not public.pool.retired:
            self.result.offerings.append(public.offering(self.reconciler.clock()))

    def _due(self, pool: Pool, public: PoolItem, same_since: int) -> bool:
        """Renewing an unchanged pool only after a third of `max age` halves the largest item on the bill."""
        max_age = self.valid_until - self.read_at
        return (
            self.renew_all
            or items.encode_facts(public.pool) != items.encode_facts(pool)
            or public.observed_at <= same_since
            or public.valid_until != public.observed_at + max_age
            or self.read_at - public.observed_at >= max_age / 3
        )

    def _collectable(self, public: PoolItem) -> bool:
        wanted = public.claims or any(usage.generated for usage in public.usage)
        return public.pool.retired and not wanted and self.read_at - public.retired_at >= KEEP_RETIRED

    @contextmanager
    def _concerning(self, keys: Collection[PoolKey]) -> Iterator[None]:
        try:
            yield
        except ZonalRiError as error:
            self.result.failures |= dict.fromkeys(keys, error)
