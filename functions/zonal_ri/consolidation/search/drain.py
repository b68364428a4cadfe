"""Whether the rules of ties.py hold during a move, in whatever order its pods leave and return.

When one pod is scheduled, each other pod of the move may still be on its old node, be on no node, or have
reached its new one. Each rule is judged against the worst such mix. So a pod that moves counts against an
arrival at both its ends, and in favour of none. The new nodes exist throughout, and the old ones may.

A *place* is a node of the `Fleet` or, after those, a node that the move would or could launch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zonal_ri.consolidation.search.arrays import Ints, Mask
from zonal_ri.consolidation.search.ties import Affinity, Avoidance, PodSet, Spread, Ties
from zonal_ri.consolidation.search.topology import NO_DOMAIN, Topology
from zonal_ri.kube.labels import HOSTNAME

UNBOUNDED = 10**6  # pods


class Route(NamedTuple):
    """The way of one pod, between two places."""

    ties: Ties
    source: int
    destination: int


class Headroom(NamedTuple):
    domains: Ints  # [places] NO_DOMAIN where the constraint does not count the node
    pods: Ints  # [places] how many of the counted pods may visit its domain


@dataclass(kw_only=True, eq=False)
class Drain:
    topology: Topology
    hosts: Ints  # [places]
    staying: Mask  # [places] the nodes that exist throughout, with those that the move launches
    draining: Mask  # [places]
    first_new: int  # the first place that is not a node of the fleet
    arrived: Mapping[PodSet, Counter[int]]  # the pods that earlier moves brought to each node
    _headroom: dict[Spread, Headroom] = field(default_factory=dict)

    def permits(self, routes: Sequence[Route]) -> bool:
        members: dict[PodSet, list[Route]] = defaultdict(list)
        for route in routes:
            for pods in route.ties.member_of:
                members[pods].append(route)
        return all(self._admits(route, members) for route in set(routes))

    def open_to(self, ties: Ties) -> Mask:
        """[places] where such a pod could go, were it the only one to move."""
        allowed = np.ones(len(self.hosts), dtype=bool)
        for spread in ties.spreads:
            headroom = self.headroom(spread)
            allowed &= (headroom.domains != NO_DOMAIN) & (headroom.pods >= (spread.pods in ties.member_of))
        for avoidance in ties.avoids:
            allowed &= self._clear_of(avoidance)
        if affinity := ties.affinity:
            may_be_first = _may_lead(ties, affinity) and not self._settled(affinity.pods).any()
            allowed &= self._labelled(affinity.keys) if may_be_first else self._near(affinity)
        return allowed

    def headroom(self, spread: Spread) -> Headroom:
        if spread not in self._headroom:
            self._headroom[spread] = self._headroom_of(spread)
        return self._headroom[spread]

    def _admits(self, route: Route, members: Mapping[PodSet, list[Route]]) -> bool:
        ties = route.ties
        return (
            all(self._keeps_spread(route, spread, members[spread.pods]) for spread in ties.spreads)
            and all(self._keeps_apart(route, rule, members[rule.pods]) for rule in ties.avoids)
            and (not ties.affinity or self._keeps_near(route, ties.affinity, members[ties.affinity.pods]))
        )

    # Topology spread

    def _keeps_spread(self, route: Route, spread: Spread, moving: list[Route]) -> bool:
        domains, headroom = self.headroom(spread)
        domain = domains[route.destination]
        return bool(domain != NO_DOMAIN and _visitors(moving, domains, domain) <= headroom[route.destination])

    def _headroom_of(self, spread: Spread) -> Headroom:
        included = self.topology.included(spread.nodes)[self.hosts]
        if not spread.nodes.includes_draining:
            included &= ~self.draining
        domains = np.where(included, self._domains(spread.key), NO_DOMAIN)
        settled = _by_domain(domains, self._settled(spread.pods))
        lasting = _by_domain(domains, self.staying) > 0
        present = _by_domain(domains, self.staying | self.draining) > 0

        fewest_elsewhere = _least_of_the_others(np.where(present, settled, UNBOUNDED))
        # With too few domains, kube-scheduler takes the emptiest to hold no pod. A launch can add its own.
        fewest_elsewhere[lasting.sum() + ~lasting < spread.min_domains] = 0
        taken = settled + _by_domain(domains, self._passing(spread.pods))
        return Headroom(domains, (spread.max_skew + fewest_elsewhere - taken)[domains])

    # Anti-affinity

    def _keeps_apart(self, route: Route, avoidance: Avoidance, moving: list[Route]) -> bool:
        if not self._clear_of(avoidance)[route.destination]:
            return False
        domains = self._domains(avoidance.key)
        domain = domains[route.destination]
        return bool(domain == NO_DOMAIN or not _visitors(_others(moving, route), domains, domain))

    def _clear_of(self, avoidance: Avoidance) -> Mask:
        domains = self._domains(avoidance.key)
        occupied = _by_domain(domains, self._unmoved(avoidance.pods))[domains] > 0
        clear: Mask = ~occupied & ~self.topology.may_gain(avoidance.key)[self.hosts]
        return clear

    # Affinity

    def _keeps_near(self, route: Route, affinity: Affinity, moving: list[Route]) -> bool:
        if self._near(affinity)[route.destination]:
            return True
        if not _may_lead(route.ties, affinity) or not self._labelled(affinity.keys)[route.destination]:
            return False
        # A pod that matches its own terms may be the first anywhere, so it only needs no match elsewhere.
        places = np.flatnonzero(self._unmoved(affinity.pods)).tolist()
        for other in _others(moving, route):
            places += [other.source, other.destination]
        return all(
            (each[places] == each[route.destination]).all() for each in map(self._domains, affinity.keys)
        )

    def _near(self, affinity: Affinity) -> Mask:
        settled = self._settled(affinity.pods)
        near = np.ones(len(self.hosts), dtype=bool)
        for domains in map(self._domains, affinity.keys):
            near &= _by_domain(domains, settled)[domains] > 0
        return near

    # Where things are. Each array is of [places]

    def _domains(self, key: str) -> Ints:
        return np.arange(len(self.hosts)) if key == HOSTNAME else self.topology.domains(key)[self.hosts]

    def _labelled(self, keys: Iterable[str]) -> Mask:
        labelled: Mask = np.all([self._domains(key) != NO_DOMAIN for key in keys], axis=0)
        return labelled

    def _settled(self, pods: PodSet) -> Ints:
        """The pods that are there from the start of the move to its end."""
        counts = self._array(pods.steady) + self._array(self.arrived.get(pods, {}))
        if pods.daemons:
            counts += self.topology.daemons(pods)[self.hosts]
        return counts * (self.staying & ~self._new)

    def _passing(self, pods: PodSet) -> Ints:
        """The daemons that end with an old node or start with a new one, at a time that we cannot know."""
        counts = self._array(pods.rooted) * self.draining
        if pods.daemons:
            counts += self.topology.daemons(pods)[self.hosts] * (self.staying & self._new)
        return counts

    def _unmoved(self, pods: PodSet) -> Ints:
        """All that may be there without being moved. Only a spread overlooks a terminating pod."""
        terminating = self._array(pods.terminating) * (self.staying | self.draining)
        return self._settled(pods) + self._passing(pods) + terminating

    @cached_property
    def _new(self) -> Mask:
        return np.arange(len(self.hosts)) >= self.first_new

    def _array(self, by_place: Mapping[int, int]) -> Ints:
        counts = np.zeros(len(self.hosts), dtype=np.int64)
        if by_place:
            counts[list(by_place)] = list(by_place.values())
        return counts


def _may_lead(ties: Ties, affinity: Affinity) -> bool:
    return affinity.any_may_lead and affinity.pods in ties.member_of


def _by_domain(domains: Ints, counts: Ints | Mask) -> Ints:
    """Totals by domain, and then a 0, which is what indexing with NO_DOMAIN finds."""
    totals = np.bincount(domains - NO_DOMAIN, weights=counts)[1:]
    return np.append(totals, 0).astype(np.int64)


def _least_of_the_others(counts: Ints) -> Ints:
    """For each position, the least count at any other."""
    lowest = counts.argmin()
    least = np.full_like(counts, counts[lowest])
    least[lowest] = np.delete(counts, lowest).min(initial=UNBOUNDED)
    return least


def _visitors(routes: list[Route], domains: Ints, domain: int) -> int:
    return sum(domain in (domains[route.source], domains[route.destination]) for route in routes)


def _others(routes: list[Route], route: Route) -> list[Route]:
    others = list(routes)
    if route in others:
        others.remove(route)
    return others
