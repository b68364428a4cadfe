"""What a step must also be, if we are to make it ourselves: launched before it is drained, and in budget.

A step that frees a slot and fills it again cannot launch first, since the slot is still taken. So its old
node is emptied and used again, which also spares a boot and the pods that would have come straight back.
"""

from dataclasses import replace

from zonal_ri.consolidation.search.fleet import Fleet, NewNode, Step
from zonal_ri.kube.budgets import EMPTY, UNDERUTILIZED


def with_a_node_reused(fleet: Fleet, step: Step) -> Step:
    """One at most, so that no two nodes wait for each other to empty."""
    if len(step.remove) < 2 or fleet.needs_every_node_at_once(fleet.load_of(step.remove)):
        return step
    for new in step.launch:
        for node in step.remove:
            if (host := _option_like(fleet, node, new)) is not None:
                remove = [node, *(other for other in step.remove if other != node)]
                launch = [NewNode(host, new.load), *(other for other in step.launch if other is not new)]
                return replace(step, remove=remove, launch=launch, reuses=True)
    return step


def can_be_carried_out(fleet: Fleet, step: Step) -> bool:
    # A step may be split into moves of either reason, so it must fit both budgets.
    waves = [step.remove[:1], step.deleted] if step.reuses else [step.remove]
    if any(fleet.overruns(nodes, reason) for nodes in waves for reason in (UNDERUTILIZED, EMPTY)):
        return False

    problem = fleet.problem
    launched = step.launched_hosts[1:] if step.reuses else step.launched_hosts
    still_taken = filter(problem.gate.is_a_pool, (problem.hosts.billed_as[node] for node in step.deleted))
    if {problem.hosts.billed_as[host] for host in launched}.intersection(still_taken):
        return False
    added_to = problem.limits.uses[launched].any(axis=0)
    return not (added_to & problem.limits.are_caps & (fleet.headroom_after([], launched) < 0)).any()


def _option_like(fleet: Fleet, node: int, new: NewNode) -> int | None:
    """The option that the node was launched as, if that costs what `new` does and would take its pods."""
    hosts = fleet.problem.hosts
    groups = list(new.load)
    if hosts.billed_as[node] != hosts.billed_as[new.host]:
        return None
    takes_them = hosts.compatible[node, fleet.problem.groups.needs_of[groups]].all()
    requested = fleet.requests_of(new.load)
    if not takes_them or (requested > fleet.room_when_empty(node)).any():
        return None
    for host in hosts.launchable.tolist():
        if (
            hosts.billed_as[host] == hosts.billed_as[node]
            and hosts.nodepools[host] == hosts.nodepools[node]
            and hosts.option(host).launch.labels.items() <= hosts.labels(node).items()
            and hosts.allowed[host, groups].all()
            and (requested <= hosts.room[host]).all()
        ):
            return int(host)
    return None
