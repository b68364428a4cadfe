"""The moves that are worth making now, for `sync --consolidate`. Nobody reads these before they are made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.blockers import Ended
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.consolidation.planner import with_charges
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.consolidation.search.fleet import Fleet
from zonal_ri.consolidation.search.frugal import frugal_steps
from zonal_ri.consolidation.search.moves import MoveBuilder
from zonal_ri.consolidation.search.problem import Problem, build_problem
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import Pod
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.money import to_micros

_HOUR = timedelta(hours=1)
# An eviction is charged this much, and this long of the pod's share of its node, for starting again.
_EVICTION_USD = 0.01
_RESTART = timedelta(minutes=5)
# A saving lasts while the pods do, and a pod is taken to run for as long again as it has run.
_SHORTEST_LIFE = timedelta(hours=1)
_LONGEST_LIFE = timedelta(days=1)


@dataclass(frozen=True, kw_only=True)
class NextMoves:
    cluster: Cluster
    launches: LaunchModel
    supply: Supply
    settings: Settings
    now: datetime
    deadline: Deadline

    def find(
        self, staying: Mapping[str, str], most: int | None, *, ended: Ended = Ended.NOTHING
    ) -> list[Move]:
        """Each is as if those before it had been made. The caller has the checker replay the one it makes."""
        empty = {name: "Karpenter removes it" for name in self.cluster.nodes if not self._pods_on(name)}
        problem = build_problem(
            self.cluster,
            self.launches,
            self.supply,
            self.settings,
            self.now,
            staying={**staying, **empty},
            ended=ended,
        )
        tolls = {node: self._toll(problem, node) for node in problem.candidates}
        problem = replace(self._beside_karpenter(problem), tolls=tolls).to_carry_out()
        moves = MoveBuilder(problem).plan(frugal_steps(problem, self.deadline, most))
        return list(with_charges(problem, self.launches, moves))

    def _beside_karpenter(self, problem: Problem) -> Problem:
        """What Karpenter is about to do is taken as done, so that no move claims its saving or its room."""
        hosts = problem.hosts
        fleet = Fleet(problem)
        allowed = hosts.allowed.copy()
        going = list(problem.going)
        for number, node in enumerate(hosts.nodes):
            pods = self._pods_on(node.name)
            if node.leaving and any(pod.key not in problem.pinned for pod in pods):
                allowed[: len(hosts.nodes)] = (
                    False  # its pods will need some free room, and we cannot tell which
                )
            elif (
                node.nodepool and node.ready and not (pods or node.leaving) and fleet.money_from([number]) > 0
            ):
                going.append(number)
                allowed[number] = False
        # Karpenter asks for many Spot types at once. One type that we picked would be lost far more often.
        allowed[[host for host in hosts.launchable if hosts.billed_as[host].capacity_type == SPOT]] = False
        return replace(problem, going=going, hosts=replace(hosts, allowed=allowed))

    def _toll(self, problem: Problem, number: int) -> int:
        """What emptying the node must save an hour, to have paid for its evictions before its pods end."""
        node = problem.hosts.nodes[number]
        price = problem.bill.list_price(problem.hosts.billed_as[number]) or 0
        dollars = 0.0
        for pod in self._pods_on(node.name):
            cost = _EVICTION_USD + price * _share(pod, node) * (_RESTART / _HOUR)
            age = self.now - pod.start_time if pod.start_time else _LONGEST_LIFE
            dollars += cost / (min(max(age, _SHORTEST_LIFE), _LONGEST_LIFE) / _HOUR)
        return to_micros(dollars)

    def _pods_on(self, node: str) -> list[Pod]:
        return [pod for pod in self.cluster.pods_on[node] if pod.reschedulable]


def _share(pod: Pod, node: Node) -> float:
    """Of the resource of which it takes the most."""
    allocatable = node.status.allocatable
    shares = (amount / allocatable[each] for each, amount in pod.requests.items() if allocatable.get(each))
    return min(1, max(shares, default=0))
