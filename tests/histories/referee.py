"""What is watched during a run with us. It reads the raw objects and EC2, and nothing that we worked out."""

import math
from collections import Counter, defaultdict
from datetime import datetime, timedelta

from harness.objects import GPU
from harness.standin.memory import START, small_catalog
from zonal_ri.karpenter.protection import NO_CONSOLIDATION
from zonal_ri.kube.labels import DO_NOT_DISRUPT, INSTANCE_TYPE, NODEPOOL, ZONE
from zonal_ri.kube.ours import ORIGINAL, REFILL
from zonal_ri.kube.quantities import CPU, MEMORY, MIB, ONE, parse

# The ledger's longest lag, the longest that a cluster waits for another to give way, and a tick or two.
_TIME_TO_CALL_OFF = timedelta(seconds=40)
_TIME_TO_LAPSE = timedelta(seconds=105)  # the watchdog's patience, and a few ticks
_LEAST_NOTICE = timedelta(hours=1)

# Why a node of ours may be paid for.
OUTLIVED = "work that may not be moved has outlived its slot"
SYNC_WAS_DOWN = "work that may not be moved landed before a dead sync's caps lapsed"


class Referee:
    def __init__(self, clusters, cloud, clock):
        self.faults = []
        self.beyond_our_reach = Counter()  # overruns of a budget, by cause
        self.last_pass = {}  # by cluster
        self._clusters = clusters
        self._cloud = cloud
        self._clock = clock
        self._overfull_since = {}  # by type and zone
        self._last_down = {}  # by cluster: when sync was last seen not to be running
        self._disrupted = defaultdict(set)  # the uids of NodeClaims, by cluster
        # Each of these is by the NodeClaim's cluster and name.
        self._created = {}
        self._excuses = {}
        self._replacements = set()  # of nodes in the same NodePool, whose work was in those slots already

    def watch(self):
        now = self._clock()
        # A node that Karpenter is replacing hands its slot on to its replacement.
        claims = [claim for cluster in self._clusters.values() for claim in cluster.store.list("NodeClaim")]
        overfull = self._cloud.paid() - Counter(map(_pool, filter(_leaving, claims)))
        self._overfull_since = {pool: self._overfull_since.get(pool, now) for pool in overfull}
        for cluster in self._clusters.values():
            if self.last_pass.get(cluster.name, now) != now:
                self._last_down[cluster.name] = now
            nodepools = {each["metadata"]["name"]: each for each in cluster.store.list("NodePool")}
            families = {}
            for claim in cluster.store.list("NodeClaim"):
                annotations = nodepools[_nodepool(claim)]["metadata"].get("annotations", {})
                families.setdefault(annotations.get(ORIGINAL, _nodepool(claim)), []).append(claim)
            for name, claims in families.items():
                for claim in claims:
                    self._watch(cluster, claim, nodepools[name], claims)
                self._watch_budget(cluster, nodepools[name], claims)

    def excused(self):
        """USD an hour, by excuse, of our nodes that are paid for and that Karpenter may not consolidate."""
        paid = self._cloud.paid()
        dollars = Counter()
        for cluster in self._clusters.values():
            protected = {
                pod.node
                for pod in cluster.pods()
                if DO_NOT_DISRUPT in pod.manifest["metadata"]["annotations"]
            }
            for claim in cluster.store.list("NodeClaim"):
                excuse = self._excuses.get((cluster.name, claim["metadata"]["name"]))
                policy = cluster.store.get("NodePool", _nodepool(claim))["spec"]["disruption"][
                    "consolidationPolicy"
                ]
                if (
                    excuse
                    and paid[_pool(claim)]
                    and (policy == "WhenEmpty" or claim["status"]["nodeName"] in protected)
                ):
                    paid[_pool(claim)] -= 1
                    dollars[excuse] += self._cloud.price(_pool(claim)[0])
        return dollars

    def kept_though_paid_for(self):
        """In a settled cluster, our budget must not be what keeps Karpenter from a node that is paid for."""
        for cluster in self._clusters.values():
            for claim in cluster.store.list("NodeClaim"):
                budgets = cluster.store.get("NodePool", _nodepool(claim))["spec"]["disruption"]["budgets"]
                if self._cloud.paid()[_pool(claim)] and NO_CONSOLIDATION in budgets:
                    yield f"{claim['metadata']['name']} is paid for, and is kept from consolidation"

    def _watch(self, cluster, claim, original, family):
        key = (cluster.name, claim["metadata"]["name"])
        is_ours = _nodepool(claim) != original["metadata"]["name"]
        down_for = self._clock() - self.last_pass.get(cluster.name, self._clock())
        if is_ours and key not in self._created:
            self._created[key] = self._clock()
            if any(_is_disrupted(each) and _nodepool(each) == _nodepool(claim) for each in family):
                self._replacements.add(key)
            elif down_for > _TIME_TO_LAPSE:
                self.faults.append(f"{key} was launched {down_for} after sync died")
            self._watch_limits(key, original, family)
        if is_ours and key not in self._excuses and _condition(claim, "Initialized"):
            self._excuses[key] = self._watch_landing(
                key, claim, self._last_down.get(cluster.name, START) >= self._created[key]
            )

    def _watch_budget(self, cluster, original, family):
        begun = [
            claim
            for claim in family
            if _is_disrupted(claim) and claim["metadata"]["uid"] not in self._disrupted[cluster.name]
        ]
        self._disrupted[cluster.name].update(claim["metadata"]["uid"] for claim in begun)
        if not (begun and _exceeds_budget(original, family)):
            return
        name = original["metadata"]["name"]
        its_own = [
            each
            for each in begun
            if _nodepool(each) == name and REFILL not in each["metadata"]["annotations"]
        ]
        if self.last_pass[cluster.name] != self._clock():
            self.beyond_our_reach["sync was down"] += 1
        elif its_own and not any(_was_passed_over(each, family) for each in its_own):
            self.beyond_our_reach["the original lost a node of its own during a turn of ours"] += 1
        else:
            self.faults.append(f"{begun[0]['metadata']['name']} was disrupted beyond the budget of {name}")

    def _watch_landing(self, key, claim, sync_was_down):
        """Its pods are landing. Returns its excuse for being paid for later."""
        now = self._clock()
        pool = _pool(claim)
        if not self._has_a_cheaper_node(claim):
            return OUTLIVED
        lasting = sum(
            ri.slots
            for ri in self._cloud.reservations
            if (ri.instance_type, ri.zone) == pool and (ri.end is None or ri.end - now > _LEAST_NOTICE)
        )
        if now - self._overfull_since.get(pool, now) >= _TIME_TO_CALL_OFF:
            problem = "that had been taken"
        elif self._cloud.reserved()[pool] and not lasting and key not in self._replacements:
            problem = "that is about to end"
        else:
            return OUTLIVED
        if not sync_was_down:
            self.faults.append(f"pods landed on {key}, in a slot {problem}")
        return SYNC_WAS_DOWN

    def _has_a_cheaper_node(self, claim):
        """With a margin for what a node keeps for itself."""
        requests = {
            resource: parse(str(amount))
            for resource, amount in claim["spec"]["resources"]["requests"].items()
        }
        own_price = self._cloud.price(_pool(claim)[0])
        return any(
            self._cloud.price(name) < own_price
            and each.vcpus * ONE * 0.9 >= requests[CPU]
            and each.memory_mib * MIB * 0.7 >= requests[MEMORY]
            and sum(gpu.count for gpu in each.gpus) * ONE >= requests.get(GPU, 0)
            and name != "g6.xlarge"  # no NodePool of a script allows it
            for name, each in small_catalog().types.items()
        )

    def _watch_limits(self, key, original, family):
        """The original may add its own nodes later, so only ours are summed."""
        ours = [
            each for each in family if _nodepool(each) != original["metadata"]["name"] and not _leaving(each)
        ]
        for resource, limit in original["spec"].get("limits", {}).items():
            sizes = [
                each.get("status", {}).get("capacity") or each["spec"]["resources"]["requests"]
                for each in ours
            ]
            if sum(parse(str(size.get(resource, 0))) for size in sizes) > parse(str(limit)):
                self.faults.append(f"{key} took our NodePools past the limit on {resource}")


def _exceeds_budget(original, family):
    """Removing an empty node evicts nothing, so it is not counted."""
    nodes = [claim for claim in family if _condition(claim, "Initialized")]
    leaving = sum(map(_is_disrupted, nodes))
    for budget in original["spec"]["disruption"]["budgets"]:
        most = budget["nodes"]
        if leaving > (math.ceil(len(nodes) * int(most[:-1]) / 100) if most.endswith("%") else int(most)):
            return True
    return False


def _nodepool(claim):
    return claim["metadata"]["labels"][NODEPOOL]


def _pool(claim):
    labels = claim["metadata"]["labels"]
    return labels.get(INSTANCE_TYPE), labels.get(ZONE)


def _condition(claim, name):
    """Its reason, if it holds."""
    conditions = claim.get("status", {}).get("conditions", [])
    return next((each["reason"] for each in conditions if each["type"] == name), None)


def _was_passed_over(claim, family):
    """Whether a node of ours was let go in the minute after it drifted, which is the original's turn."""
    ours = [each for each in family if _nodepool(each) != _nodepool(claim) and _is_disrupted(each)]
    drifted_at = _since(claim, "Drifted")
    waits = [_since(each, "DisruptionReason") - drifted_at for each in ours if drifted_at]
    return any(timedelta(0) < wait < timedelta(minutes=1) for wait in waits)


def _since(claim, name):
    times = (each["lastTransitionTime"] for each in claim["status"]["conditions"] if each["type"] == name)
    return next(map(datetime.fromisoformat, times), None)


def _is_disrupted(claim):
    return _condition(claim, "DisruptionReason") in ("Drifted", "Underutilized")


def _leaving(claim):
    return "deletionTimestamp" in claim["metadata"] or _condition(claim, "DisruptionReason")
