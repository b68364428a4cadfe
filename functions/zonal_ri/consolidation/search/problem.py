"""Everything that stays fixed during a search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Self

import numpy as np

from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.accounting.pools import ON_DEMAND, PoolKey
from zonal_ri.capacity.ending import Ending
from zonal_ri.consolidation.blockers import Ended, find_blockers
from zonal_ri.consolidation.headroom import find_headroom
from zonal_ri.consolidation.markups import markup
from zonal_ri.consolidation.plan import Settings
from zonal_ri.consolidation.reservations import left_to_karpenter
from zonal_ri.consolidation.search.arrays import Floats, Ints, resource_matrix
from zonal_ri.consolidation.search.attachments import Attachments
from zonal_ri.consolidation.search.balance import Balance
from zonal_ri.consolidation.search.conflicts import ConflictKeys
from zonal_ri.consolidation.search.fences import Gate
from zonal_ri.consolidation.search.hosts import Hosts, build_hosts, node_billed_as
from zonal_ri.consolidation.search.limits import (
    DisruptionBudgets,
    Limits,
    build_budgets,
    build_limits,
    with_launches_under_way,
)
from zonal_ri.consolidation.search.options import Option, OptionFinder
from zonal_ri.consolidation.search.pod_groups import PodGroups, group_pods
from zonal_ri.consolidation.search.ties import TieFinder
from zonal_ri.consolidation.search.topology import Topology
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.node_classes import PLATFORM_ANNOTATION
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.volumes import EBS_DRIVERS
from zonal_ri.launches.fences import Fences
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.money import to_micros
from zonal_ri.pricing.tariff import NOT_FOR_SALE, Tariff

_CONFLICT_DIFFICULTY = 2  # a group with any conflict counts as this many times harder to place


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    cluster: Cluster
    settings: Settings
    candidates: list[int]  # the nodes that a move may remove
    left_alone: dict[str, str]  # why each of Karpenter's other nodes stays, by name
    pinned: dict[str, str]  # why each pod that cannot move stays, by key
    groups: PodGroups
    hosts: Hosts
    topology: Topology
    limits: Limits
    gate: Gate
    budgets: DisruptionBudgets
    balance: Balance
    bill: Bill  # of the cluster as it is
    tariff: Tariff  # the same bill, for the hosts
    doubts: tuple[NotSeen, ...]  # no move may raise the bill, whatever these turn out to hold
    markups: list[int]  # [hosts] what NodeOverlays add to their prices
    difficulty: Floats  # [groups] 1 for the easiest group to place, and more for one that fewer options take
    going: list[int]  # the nodes that will go whatever we do
    carried_out: bool = False  # whether each move must be one that we could make as it stands
    tolls: Mapping[int, int] = field(default_factory=dict)  # by node: what its evictions must be worth

    @cached_property
    def surcharges(self) -> Ints:
        """[hosts] the markups above 0. They steer the packer. A discount could lead it past a saving."""
        return np.array([min(max(0, each), NOT_FOR_SALE) for each in self.markups], dtype=np.int64)

    def to_carry_out(self) -> Self:
        return replace(self, carried_out=True, limits=with_launches_under_way(self.limits, self.cluster))

    def unpriced_nodes(self) -> list[str]:
        """Those that make the bill's total unknown."""
        unpriced = set(self.bill.unpriced)
        nodes = enumerate(self.hosts.nodes)
        return [node.name for host, node in nodes if self.hosts.billed_as[host] in unpriced]


def build_problem(
    cluster: Cluster,
    launches: LaunchModel,
    supply: Supply,
    settings: Settings,
    now: datetime,
    *,
    staying: Mapping[str, str] | None = None,
    for_karpenter: bool = False,
    ended: Ended = Ended.NOTHING,
) -> Problem:
    """`staying` has the caller's own reasons for which nodes stay, by name.

    Karpenter knows of no fence, bound or RI, so `for_karpenter` keeps open the hosts that those would close.
    It also has as candidates all the nodes that Karpenter would move, some of which we would not.
    """
    nodes = list(cluster.nodes.values())
    instances = [node_billed_as(cluster, node) for node in nodes if node.is_ec2]
    bill = Bill.of(launches.axes.catalog, supply.snapshot.offerings, instances, supply.commitments)

    blockers = find_blockers(
        cluster,
        now,
        unattended=settings.unattended,
        for_karpenter=for_karpenter,
        ended=ended,
    )
    left_alone = _left_alone(cluster, {**(staying or {}), **blockers.nodes}, bill, supply)
    if not for_karpenter:
        empty = supply.commitments.empty_reservation_slots
        movable = [node for node in nodes if node.nodepool and node.name not in left_alone]
        left_alone |= left_to_karpenter(cluster, launches, movable, bill, empty)
    headroom = find_headroom(cluster, left_alone)
    left_alone = {
        name: why for name, why in headroom.reasons.items() if cluster.nodes[name].nodepool
    } | left_alone
    candidates = [host for host, node in enumerate(nodes) if node.nodepool and node.name not in left_alone]

    keys = ConflictKeys(cluster)
    ties = TieFinder(cluster)
    attachments = Attachments(cluster, launches.axes.catalog.types)
    launches.warn(*_storage_warnings(cluster))
    groups = group_pods(
        cluster,
        candidates,
        keys,
        ties,
        attachments,
        allow_spot=settings.allow_spot,
        within_bounds=not for_karpenter,
    )
    pools = supply.snapshot.offerings
    fences = Fences(settings.pools, settings.min_fill)
    ending = Ending(pools, supply.commitments, now)
    gate = Gate(fences, pools, cluster.manifests.nodepools, groups.resources, ending)
    options = OptionFinder(
        cluster=cluster,
        launches=launches,
        in_stock=launches.axes.without(supply.unavailable),
        pools=[PoolKey(pool.zone, pool.instance_type, pool.platform, pool.tenancy) for pool in pools],
        gate=None if for_karpenter else gate,
        bill=bill,
        needs=groups.needs,
        resources=groups.resources,
        attachments=attachments,
        topology_keys=ties.keys,
        settings=settings,
    ).find()
    hosts = build_hosts(cluster, options, groups, keys, attachments)
    if headroom.kept:
        hosts.room[: len(nodes)] -= resource_matrix(
            (headroom.kept[node.name] for node in nodes), groups.resources
        )
    if not for_karpenter:
        hosts.allowed[[instance in ending for instance in hosts.billed_as]] = False
    markups = map(partial(markup, launches, bill), hosts.nodepools, hosts.billed_as)
    for_sale = [True for _ in nodes] + [_has_a_known_cost(option, bill) for option in options]
    return Problem(
        cluster=cluster,
        settings=settings,
        candidates=candidates,
        left_alone=left_alone,
        pinned=blockers.pinned,
        groups=groups,
        hosts=hosts,
        topology=Topology(hosts),
        limits=build_limits(cluster.manifests.nodepools, hosts),
        gate=gate,
        budgets=build_budgets(cluster.manifests.nodepools, hosts, now),
        balance=Balance(cluster, bill),
        bill=bill,
        tariff=Tariff.of(bill, hosts.billed_as, for_sale),
        doubts=supply.commitments.doubts if settings.unattended else (),
        markups=list(map(to_micros, markups)),
        difficulty=_difficulty(groups, hosts),
        going=[host for host, node in enumerate(nodes) if node.leaving],
    )


def _storage_warnings(cluster: Cluster) -> Iterator[str]:
    volumes = [volume for pod in cluster.pods for volume in cluster.storage.volumes_of(pod)]
    if unknown := {volume.name for volume in volumes if not volume.known}:
        yield (
            f"the volumes of {len(unknown)} claims, such as {min(unknown)}, were not read, so their pods "
            "keep their zones and a volume tied to one node would be missed: "
            "export, or get the right to list, persistentvolumes and persistentvolumeclaims"
        )
    may_be_ebs = any(volume.driver in EBS_DRIVERS or not volume.known for volume in volumes)
    if may_be_ebs and not cluster.storage.attach_limits:
        yield "no node's limit on attached volumes was read: export, or get the right to list, csinodes"


def _left_alone(cluster: Cluster, blockers: Mapping[str, str], bill: Bill, supply: Supply) -> dict[str, str]:
    reasons = {}
    for node in cluster.nodes.values():
        if not node.nodepool:
            continue
        if reason := blockers.get(node.name) or _why_saving_is_unknown(cluster, node, bill, supply):
            reasons[node.name] = reason
    return reasons


def _why_saving_is_unknown(cluster: Cluster, node: Node, bill: Bill, supply: Supply) -> str | None:
    instance = node_billed_as(cluster, node)
    if bill.list_price(instance) is None or bill.fee(instance) is None:
        return "its price is unknown"
    if node.zone in cluster.manifests.shifted_zones:
        return "its zone is under a zonal shift, during which Karpenter terminates nothing there"
    if node.capacity_type != ON_DEMAND:
        return None
    key = cluster.billing(node)
    platform = supply.commitments.platform_of(node.instance_id)
    if platform and platform != key.platform:
        return f"EC2 bills it as {platform}: say so with {PLATFORM_ANNOTATION} on its node class"
    if bill.warnings and (
        doubt := bill.after(remove=[node_billed_as(cluster, node)]).why_not_comparable(bill)
    ):
        return f"what it costs is unknown: {doubt}"
    if any(damage.pool_id == key.id for damage in supply.snapshot.damage):
        return "an RI may pay for it, and the ledger's record of its pool is damaged"
    if supply.commitments.may_be_in_capacity_reservation(node.instance_id, key):
        return "it may be in a Capacity Reservation, which costs the same when it is empty"
    return None


def _has_a_known_cost(option: Option, bill: Bill) -> bool:
    if option.price is None:
        return False
    return not (bill.warnings and bill.after(launch=[option.billed_as]).why_not_comparable(bill))


def _difficulty(groups: PodGroups, hosts: Hosts) -> Floats:
    choices = 1 + hosts.allowed[hosts.launchable].sum(axis=0)
    penalty = np.array([_CONFLICT_DIFFICULTY if others else 1 for others in groups.conflicts])
    difficulty: Floats = choices.max(initial=1) / choices * penalty
    return difficulty
