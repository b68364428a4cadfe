"""An Organization as a planner needs it: with the account in which the cluster runs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.not_seen import NotSeen, none_seen
from zonal_ri.accounting.organization import UNNAMED, Organization
from zonal_ri.accounting.pools import PoolKey


@dataclass(frozen=True, eq=False)
class Commitments:
    organization: Organization
    account: str
    # The account's On-Demand instances that have been launched since the listing, less those that have ended.
    changes: Counter[PoolKey] = field(default_factory=Counter)
    not_seen: tuple[NotSeen, ...] = ()

    @classmethod
    def none(cls, not_seen: Iterable[NotSeen] = ()) -> Self:
        """For a plan that knows only the pools' Zonal RIs."""
        return cls(Organization(accounts=()), UNNAMED, not_seen=tuple(not_seen))

    @property
    def doubts(self) -> tuple[NotSeen, ...]:
        """What may bear on the bill, and was not read."""
        return tuple(each for each in self.not_seen if each.may_exist)

    @cached_property
    def reach_beyond_the_pools(self) -> bool:
        """Whether anything but the account's own Zonal RIs bears on its bill."""
        known = self.organization
        return bool(
            known.plans
            or known.capacity_reservations
            or known.unread
            or any(account.id != self.account for account in known.accounts)
            or any(not ri.zonal for account in known.accounts for ri in account.ris)
        )

    def replacing(self, was: Iterable[PoolKey], now: Iterable[PoolKey]) -> Self:
        """For when the listing is minutes old, and we know better what has become of some instances."""
        changes = Counter(now)
        changes.subtract(was)
        return replace(self, changes=changes)

    def launched_by_karpenter(self, cluster: str | None, ids: Collection[str] = ()) -> Iterator[Instance]:
        """The listed On-Demand instances of this cluster's NodePools, going by their tags or by `ids`."""
        for instance in self._own_instances:
            in_cluster = cluster is None or instance.cluster in (cluster, None)
            is_ours = (instance.nodepool and in_cluster) or instance.id in ids
            if is_ours and instance.charged_as:
                yield instance

    @property
    def empty_reservation_slots(self) -> dict[str, int]:
        """By the id of each Capacity Reservation that was read."""
        return {each.id: each.empty for each in self.organization.capacity_reservations}

    def may_be_in_capacity_reservation(self, instance_id: str, key: PoolKey) -> bool:
        """An instance that is newer than the listing may have gone into any reservation that it matches."""
        if listed := self._by_id.get(instance_id):
            return listed.capacity_reservation is not None
        return any(reservation.key == key for reservation in self.organization.capacity_reservations)

    def platform_of(self, instance_id: str) -> str | None:
        """The one that EC2 charges it as, if it is listed."""
        listed = self._by_id.get(instance_id)
        return listed.charged_as.platform if listed and listed.charged_as else None

    @cached_property
    def _own_instances(self) -> list[Instance]:
        instances: list[Instance] = []
        for account in self.organization.accounts:
            if account.id == self.account:
                instances += account.instances
        return instances

    @cached_property
    def _by_id(self) -> dict[str, Instance]:
        return {instance.id: instance for instance in self._own_instances}


NOT_GIVEN = Commitments.none(none_seen("pass commitments=read_commitments(...)"))
