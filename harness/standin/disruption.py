"""Emptiness, drift and consolidation, tried in that order."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from harness.standin.lifecycle import set_conditions, set_disrupted, unless_overtaken
from harness.standin.packing import Packing
from zonal_ri.accounting.times import iso, parse_duration
from zonal_ri.kube.budgets import allowance
from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE

EMPTY, DRIFTED, UNDERUTILIZED = "Empty", "Drifted", "Underutilized"

_POLL = timedelta(seconds=10)
_VALIDATE_AFTER = timedelta(seconds=15)
_GIVE_UP_AFTER = timedelta(minutes=10)
_NOMINATED_FOR = timedelta(seconds=20)
_MOST_AT_ONCE = 100


_duration = cache(parse_duration)


class PodEvent(NamedTuple):
    pods: set[str]  # the uids of those on the node ever since
    time: datetime
    stamp: str | None  # None for the pods that it was first seen with


@dataclass
class Command:
    reason: str
    names: list[str]  # of the NodeClaims that are to go
    new_nodes: list = field(default_factory=list)
    replacements: list[str] = field(default_factory=list)  # their NodeClaims, once it has begun
    since: datetime | None = None


class Disruption:
    consolidates = True  # tests of our own consolidation turn off its moves of underutilized nodes

    def __init__(self, api, market):
        self._api = api
        self._market = market
        self._proposed = None  # it is carried out if it still holds after a wait
        self._under_way = []
        self._nominated = {}  # until when, by the name of a machine that pods are about to land on
        self._last_pod_event = {}  # by machine
        self._next_poll = None
        self._nothing_to_do_in = None
        self.busy = False  # whether time alone may soon give it something to do

    def leaving(self, view):
        deleting = {name for name, machine in view.machines.items() if machine.deleting}
        return deleting.union(*(command.names for command in self._under_way))

    def nominate(self, names, now):
        self._nominated |= dict.fromkeys(names, now + _NOMINATED_FOR)

    def step(self, view, now, *, may_begin):
        self._view = view
        self._now = now
        self._note_pod_events()
        self._nominated = {name: until for name, until in self._nominated.items() if now < until}
        self._under_way = [command for command in self._under_way if not self._advance(command)]
        self._leaving = self.leaving(view)
        self._mark_and_unmark()
        self.busy = True
        if not may_begin:
            return
        if self._proposed:
            if now - self._proposed.since >= _VALIDATE_AFTER:
                self._validate()
        elif self._next_poll is None or now >= self._next_poll:
            self._poll()

    def _note_pod_events(self):
        noted = {}
        for name, machine in self._view.machines.items():
            if machine.initialized:
                pods = machine.movable_uids
                last = self._last_pod_event.get(name)
                if last is None:
                    last = PodEvent(pods, self._now, None)
                elif last.pods != pods:
                    last = PodEvent(pods, self._now, iso(self._now.replace(microsecond=0)))
                noted[name] = last
                if machine.claim and last.stamp and pods and not machine.deleting:
                    self._publish(machine.claim, last)
        self._last_pod_event = noted

    def _publish(self, claim, event):
        if claim.status.get("lastPodEventTime") != event.stamp and not self._is_postdated(claim):
            with unless_overtaken():
                status = claim.status | {"lastPodEventTime": event.stamp}
                self._api.update_status(claim.manifest | {"status": status})

    def _is_postdated(self, claim):
        """As in Karpenter, a last pod event in the future is left as it is, and has not been waited out."""
        stamp = claim.status.get("lastPodEventTime")
        return bool(stamp) and datetime.fromisoformat(stamp) > self._now + _POLL

    def _poll(self):
        candidates = {reason: self._candidates(reason) for reason in (EMPTY, DRIFTED, UNDERUTILIZED)}
        names = [[machine.name for machine in machines] for machines in candidates.values()]
        situation = (self._view.version, names, self._leaving, list(self._market.unavailable))
        command = None
        if situation != self._nothing_to_do_in:
            command = (
                self._emptiness(candidates[EMPTY])
                or self._drift(candidates[DRIFTED])
                or self._multi_node(candidates[UNDERUTILIZED])
                or self._single_node(candidates[UNDERUTILIZED])
            )
        if command is None:
            self._nothing_to_do_in = situation
            self._next_poll = self._now + _POLL
            self.busy = bool(self._leaving or self._nominated)
        elif command.reason == DRIFTED:
            self._begin(command)
        else:
            command.since = self._now
            self._proposed = command

    def _validate(self):
        proposed, self._proposed = self._proposed, None
        candidates = [each for each in self._candidates(proposed.reason) if each.name in proposed.names]
        machines = self._within_budgets(candidates, proposed.reason)
        if proposed.reason == EMPTY:
            command = self._emptiness(machines)
        else:
            command = self._consolidation(machines) if len(machines) == len(proposed.names) else None
        if command and len(command.new_nodes) == len(proposed.new_nodes):
            self._begin(command)

    def _begin(self, command):
        command.since = self._now
        for node in command.new_nodes:
            command.replacements.append(self._api.create(node.manifest(self._view))["metadata"]["name"])
        self._under_way.append(command)
        self._mark_and_unmark()

    def _mark_and_unmark(self):
        """The taint and the condition are on just the nodes of the commands under way."""
        reasons = {name: command.reason for command in self._under_way for name in command.names}
        for name, machine in self._view.machines.items():
            if machine.claim and machine.node and not machine.deleting:
                with unless_overtaken():
                    set_disrupted(self._api, machine.node, name in reasons)
                    if (name in reasons) != ("DisruptionReason" in machine.claim.conditions):
                        claim = machine.claim.manifest
                        set_conditions(self._api, claim, self._now, DisruptionReason=reasons.get(name))

    def _advance(self, command):
        """Deletes the old nodes once every new one is initialized. Returns whether the command is over."""
        machines = self._view.machines
        old = [machines[name] for name in command.names if name in machines and not machines[name].deleting]
        new = [machines.get(name) for name in command.replacements]
        failed = any(machine is None or machine.deleting for machine in new)
        if failed:
            # The real one looked again as soon as it had begun, found nothing, and is waiting.
            self._next_poll = command.since + _POLL
        if not old or failed or self._now - command.since >= _GIVE_UP_AFTER:
            return True
        if all(machine.initialized for machine in new):
            for machine in old:
                with unless_overtaken():
                    self._api.delete(machine.claim.manifest)
        return False

    def _candidates(self, reason):
        machines = [each for each in self._view.machines.values() if self._is_candidate(each, reason)]
        budgets = self._budgets(reason) if machines else {}
        return [machine for machine in machines if budgets[machine.nodepool]]

    def _is_candidate(self, machine, reason):
        if not (machine.claim and machine.initialized) or machine.do_not_disrupt:
            return False
        if machine.name in self._leaving or machine.name in self._nominated:
            return False
        if machine.nodepool not in self._view.nodepools:
            return False
        if reason == DRIFTED:
            if "Drifted" not in machine.claim.conditions:
                return False
            return "terminationGracePeriod" in machine.claim.spec or not self._has_protected_pod(machine)

        if reason == UNDERUTILIZED and not self.consolidates:
            return False
        settings = self._view.nodepools[machine.nodepool].spec.disruption
        if bool(machine.movable) == (reason == EMPTY):
            return False
        if machine.movable and settings.consolidation_policy == "WhenEmpty":
            return False
        wait = _duration(settings.consolidate_after)  # None for Never
        if wait and self._is_postdated(machine.claim):
            return False
        since = self._last_pod_event[machine.name].time
        return wait is not None and self._now - since >= wait and not self._has_protected_pod(machine)

    def _has_protected_pod(self, machine):
        return any(pod.protected(self._view.pod_budgets, self._now) for pod in machine.movable)

    def _budgets(self, reason):
        """How many more nodes each NodePool may lose. Each has a budget of its own."""
        nodes = Counter()
        disrupted = Counter()
        for machine in self._view.machines.values():
            if machine.claim and machine.initialized:
                nodes[machine.nodepool] += 1
                if machine.name in self._leaving or "Ready" not in machine.node.conditions:
                    disrupted[machine.nodepool] += 1
        budgets = Counter()
        for name, nodepool in self._view.nodepools.items():
            if nodes[name] and not nodepool.static:
                budgets[name] = allowance(nodepool, nodes[name], disrupted[name], reason, self._now)
        return budgets

    def _within_budgets(self, machines, reason):
        budgets = self._budgets(reason)
        kept = []
        for machine in machines:
            if budgets[machine.nodepool] > 0:
                budgets[machine.nodepool] -= 1
                kept.append(machine)
        return kept

    def _emptiness(self, candidates):
        names = [machine.name for machine in self._within_budgets(candidates, EMPTY)] if candidates else []
        return Command(EMPTY, names) if names else None

    def _drift(self, candidates):
        """Any number of replacements, at any price."""

        def empty_then_oldest(machine):
            return bool(machine.movable), machine.claim.conditions["Drifted"]["lastTransitionTime"]

        for machine in sorted(candidates, key=empty_then_oldest):
            if packing := self._simulate([machine]):
                return Command(DRIFTED, [machine.name], packing.new_nodes)
        return None

    def _multi_node(self, candidates):
        """The longest prefix that a binary search finds, of the nodes with the fewest pods first."""
        ordered = self._within_budgets(sorted(candidates, key=_disruption_cost), UNDERUTILIZED)
        best = None
        shortest, longest = 2, min(len(ordered), _MOST_AT_ONCE)
        while shortest <= longest:
            length = (shortest + longest) // 2
            if command := self._consolidation(ordered[:length]):
                best = command
                shortest = length + 1
            else:
                longest = length - 1
        return best

    def _single_node(self, candidates):
        """Karpenter takes a node from each NodePool in turn, and the NodePools in a random order.

        Here the heaviest is first, so that a run can be repeated.
        """
        taken = Counter()
        turns = {}
        for machine in sorted(candidates, key=_disruption_cost):
            taken[machine.nodepool] += 1
            turns[machine] = (taken[machine.nodepool], -self._view.nodepools[machine.nodepool].spec.weight)
        for machine in sorted(turns, key=turns.get):
            if command := self._consolidation([machine]):
                return command
        return None

    def _consolidation(self, machines):
        """Deleting nodes ignores their price. Replacing them takes one node, which must be cheaper."""
        packing = self._simulate(machines)
        if packing is None or len(packing.new_nodes) > 1:
            return None
        for node in packing.new_nodes:
            offerings = node.offerings
            prices = [self._market.of_nodepool[each.nodepool].price_of(each.labels) for each in machines]
            spot = offerings.labelled(CAPACITY_TYPE, "spot")
            if node.options & spot and all(each.labels[CAPACITY_TYPE] == "spot" for each in machines):
                return None
            node.options &= offerings.cheaper_than(sum(prices))
            if len(machines) > 1:
                # To replace several nodes with the type of one of them is only to delete the others.
                cheap_enough = node.options
                for machine, price in zip(machines, prices, strict=True):
                    if cheap_enough & offerings.labelled(INSTANCE_TYPE, machine.labels[INSTANCE_TYPE]):
                        node.options &= offerings.cheaper_than(price)
            node.options = node.options & spot or node.options
            if not node.options:
                return None
        return Command(UNDERUTILIZED, [machine.name for machine in machines], packing.new_nodes)

    def _simulate(self, machines):
        """None unless each of their pods finds a new node, or one that is initialized."""
        view = self._view
        moving = [pod for machine in machines for pod in machine.movable]
        displaced = [
            pod for name in self._leaving if name in view.machines for pod in view.machines[name].movable
        ]
        without = self._leaving | {machine.name for machine in machines}
        packing = Packing(view, self._market, view.pending + displaced + moving, without)
        if any(pod.node for pod in packing.stranded):
            return None
        hosts = [view.machines[packing.placed[pod.uid]] for pod in moving if pod.uid in packing.placed]
        return packing if all(host.initialized for host in hosts) else None


def _disruption_cost(machine):
    return len(machine.movable), machine.name
