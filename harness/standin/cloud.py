"""EC2 in memory: instances, Zonal RIs, the bill, and what the ledger would say of them."""

from collections import Counter, deque
from datetime import datetime, timedelta
from typing import NamedTuple

from zonal_ri.accounting.offerings import Snapshot, offer, usage_of
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import EXPIRY_WINDOW, ON_DEMAND, Pool, PoolKey
from zonal_ri.kube.labels import NODEPOOL

_SWEEP = timedelta(minutes=1)
_VALID_FOR = timedelta(minutes=5)


class Instance(NamedTuple):
    instance_type: str
    zone: str
    capacity_type: str
    tags: dict


class Reservation(NamedTuple):
    instance_type: str
    zone: str
    slots: int
    end: datetime | None


class _News(NamedTuple):
    time: datetime
    instance_id: str
    ended: Instance | None  # None for a launch


class Cloud:
    """Everything is Linux on shared tenancy."""

    def __init__(self, catalog, clock):
        self._catalog = catalog
        self._clock = clock
        self._launches = 0
        self._snapshot_of = None
        self._swept = None
        self._news = deque()  # the launches and ends that the ledger has yet to show
        self.lag = timedelta(0)  # of the ledger
        self.instances = {}
        self.reservations = []
        self.sold_out = set()  # of instance type and zone

    def launch(self, instance_type, zone, capacity_type, tags):
        if (instance_type, zone) in self.sold_out:
            return None
        self._launches += 1
        instance_id = f"i-a{self._launches:016x}"
        self.instances[instance_id] = Instance(instance_type, zone, capacity_type, tags)
        self._news.append(_News(self._clock(), instance_id, ended=None))
        return instance_id

    def terminate(self, instance_id):
        if instance := self.instances.pop(instance_id, None):
            self._news.append(_News(self._clock(), instance_id, ended=instance))

    def reserved(self):
        """Slots, by instance type and zone."""
        slots = Counter()
        for each in self._active():
            slots[each.instance_type, each.zone] += each.slots
        return slots

    def on_demand(self):
        instances = self.instances.values()
        return Counter(
            (each.instance_type, each.zone) for each in instances if each.capacity_type == ON_DEMAND
        )

    def idle(self):
        return self.reserved() - self.on_demand()

    def paid(self):
        """The On-Demand instances that no RI covers, by instance type and zone."""
        return self.on_demand() - self.reserved()

    def price(self, instance_type):
        return self._catalog.on_demand[instance_type, LINUX, "default"]

    def bill(self):
        """USD an hour, beyond what was prepaid."""
        dollars = sum(self.price(instance_type) * count for (instance_type, _), count in self.paid().items())
        for each in self.instances.values():
            if each.capacity_type != ON_DEMAND:
                dollars += self._catalog.spot[each.instance_type, each.zone, LINUX]
        return round(dollars, 6)

    def snapshot(self):
        now = self._clock()
        counted = self._counted(now)
        facts = (list(counted), self._active())
        if facts != self._snapshot_of or now - self._swept >= _SWEEP:
            self._snapshot_of = facts
            self._swept = now
            pools = sorted({(each.instance_type, each.zone) for each in self.reservations})
            offerings = [self._offering(instance_type, zone, counted, now) for instance_type, zone in pools]
            self._snapshot = Snapshot(
                offerings=tuple(each for each in offerings if each.reserved),
                retired=tuple(each for each in offerings if not each.reserved),
            )
        return self._snapshot

    def _counted(self, now):
        """The instances as they were `lag` ago."""
        while self._news and now - self._news[0].time >= self.lag:
            self._news.popleft()
        counted = dict(self.instances)
        for news in reversed(self._news):
            if news.ended:
                counted[news.instance_id] = news.ended
            else:
                counted.pop(news.instance_id, None)
        return counted

    def _active(self):
        now = self._clock()
        return [each for each in self.reservations if each.end is None or now < each.end]

    def _offering(self, instance_type, zone, counted, now):
        active = [each for each in self._active() if (each.instance_type, each.zone) == (instance_type, zone)]
        next_expiry = min((each.end for each in active if each.end), default=None)
        ending = [each for each in active if each.end and each.end - next_expiry <= EXPIRY_WINDOW]
        pool = Pool(
            PoolKey(zone, instance_type, LINUX, "default"),
            zone_id=self._catalog.zone_ids.get(zone),
            reserved=sum(each.slots for each in active),
            next_expiry=next_expiry,
            expiring=sum(each.slots for each in ending) or None,
        )
        owners = [
            (each.tags.get("eks:eks-cluster-name"), each.tags.get(NODEPOOL))
            for each in counted.values()
            if (each.instance_type, each.zone, each.capacity_type) == (instance_type, zone, ON_DEMAND)
        ]
        return offer(
            pool,
            used=len(owners),
            claimed=0,
            usage=usage_of(owners),
            observed_at=now,
            valid_until=now + _VALID_FOR,
            now=now,
        )
