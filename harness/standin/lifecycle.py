"""A NodeClaim from launch to termination, whoever created it."""

from contextlib import contextmanager
from datetime import timedelta

from harness.standin.offerings import members
from harness.standin.pods import DISRUPTED, taints_of
from harness.standin.view import (
    FINALIZER,
    HASH,
    HASH_VERSION,
    INITIALIZED,
    REGISTERED,
    UNREGISTERED,
    amounts,
    reference_to,
    spelled,
)
from zonal_ri.accounting.times import iso, parse_duration
from zonal_ri.errors import KubernetesError
from zonal_ri.kube.labels import CAPACITY_TYPE, NODEPOOL, is_custom
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.launches.grid import amounts_at

_AVOID_FOR = timedelta(minutes=3)  # an offering that had no capacity
_REGISTER_WITHIN = timedelta(minutes=15)
_NOT_READY = "node.kubernetes.io/not-ready"


@contextmanager
def unless_overtaken(*also):
    """Someone else changed or deleted the object first. The next step starts from what they left."""
    try:
        yield
    except KubernetesError as error:
        if error.status not in (404, 409, *also):
            raise


def patch(api, record, metadata=None, **parts):
    """Conditional, because a merge patch replaces a list whole."""
    version = {"resourceVersion": record.manifest["metadata"]["resourceVersion"]}
    return api.patch(record.manifest["kind"], record.name, {"metadata": (metadata or {}) | version, **parts})


def set_disrupted(api, node, disrupted):
    if node.disrupted != disrupted:
        taints = [taint for taint in node.spec.get("taints") or [] if taint["key"] != DISRUPTED["key"]]
        patch(api, node, spec={"taints": [*taints, DISRUPTED] if disrupted else taints})


def set_conditions(api, claim, now, status=None, **reasons):
    """Each condition becomes true for its reason, or is removed if that is None."""
    before = claim.get("status") or {}
    conditions = [each for each in before.get("conditions", []) if each["type"] not in reasons]
    since = iso(now.replace(microsecond=0))
    for name, reason in reasons.items():
        if reason:
            conditions.append(
                {"type": name, "status": "True", "reason": reason, "message": "", "lastTransitionTime": since}
            )
    return api.update_status(claim | {"status": before | (status or {}) | {"conditions": conditions}})


class Lifecycle:
    def __init__(self, api, cloud, market, cluster):
        self._api = api
        self._cloud = cloud
        self._market = market
        self._cluster = cluster
        self._launched = {}  # by uid, so that a lost status write does not launch a second instance

    def step(self, view, now):
        for machine in view.machines.values():
            claim = machine.claim
            with unless_overtaken():
                if machine.deleting:
                    self._terminate(machine, view, now)
                elif not claim:
                    continue
                elif not claim.provider_id:
                    self._launch(claim, now)
                elif not machine.node:
                    if "Registered" in claim.conditions or now - claim.created >= _REGISTER_WITHIN:
                        self._api.delete(claim.manifest)
                elif "Registered" not in claim.conditions:
                    self._register(claim, machine.node, now)
                elif not machine.initialized:
                    self._initialize(claim, machine.node, now)
                else:
                    self._note_drift(claim, view.nodepools.get(machine.nodepool), now)

    def _note_drift(self, claim, nodepool, now):
        if claim.compared_with is not nodepool:
            reason = _drift(claim, nodepool) if nodepool else None
            if bool(reason) != ("Drifted" in claim.conditions):
                set_conditions(self._api, claim.manifest, now, Drifted=reason)
            claim.compared_with = nodepool

    def _launch(self, claim, now):
        uid = claim.manifest["metadata"]["uid"]
        manifest = claim.manifest
        if FINALIZER not in claim.finalizers:
            manifest = patch(self._api, claim, {"finalizers": [*claim.finalizers, FINALIZER]})
        launched = self._launched.get(uid) or self._buy(NodeClaim.model_validate(manifest), now)
        if launched is None:
            self._api.delete(manifest)
            return
        self._launched[uid] = launched
        labels, status = launched
        manifest = self._api.patch("NodeClaim", claim.name, {"metadata": {"labels": labels}})
        set_conditions(self._api, manifest, now, status, Launched="Launched")

    def _buy(self, claim, now):
        """The labels and status of the cheapest offering that EC2 has. Spot comes first."""
        offerings = self._market.of_claim(claim)
        options = self._market.available(offerings)
        for resource, amount in claim.spec.resources.requests.items():
            options &= offerings.holding(resource, amount)
        options = options & offerings.plain or options
        spot = options & offerings.labelled(CAPACITY_TYPE, "spot")
        tags = {"karpenter.sh/nodeclaim": claim.name, "eks:eks-cluster-name": self._cluster}
        if claim.nodepool:
            tags[NODEPOOL] = claim.nodepool
        grid = offerings.grid
        for position in members(spot or options):
            cell = offerings.cell(position)
            instance_type, zone, capacity_type = grid.axes.names(cell)
            instance_id = self._cloud.launch(instance_type, zone, capacity_type, tags)
            if instance_id is None:
                self._market.unavailable[instance_type, zone, capacity_type] = now + _AVOID_FOR
                continue
            required = claim.spec.requirements
            custom = {
                key: min(required[key].only) for key in required if is_custom(key) and required[key].only
            }
            status = {
                "providerID": f"aws:///{zone}/{instance_id}",
                "capacity": spelled(amounts_at(grid.capacity, cell)),
                "allocatable": spelled(amounts_at(grid.allocatable, cell)),
            }
            return custom | grid.labels_at(cell) | claim.metadata.labels, status
        return None

    def _register(self, claim, node, now):
        """Annotations are copied this once, so a later change to the NodeClaim's does not reach the Node."""
        if REGISTERED not in node.labels:
            taints = [*(node.spec.get("taints") or []), *(claim.spec.get("taints") or [])]
            distinct = {(each["key"], each["effect"]): each for each in taints if each["key"] != UNREGISTERED}
            metadata = {
                "labels": claim.labels | {REGISTERED: "true"},
                "annotations": claim.annotations,
                "finalizers": sorted({*node.finalizers, FINALIZER}),
                "ownerReferences": [reference_to(claim.manifest)],
            }
            patch(self._api, node, metadata, spec={"taints": list(distinct.values())})
        set_conditions(self._api, claim.manifest, now, {"nodeName": node.name}, Registered="Registered")

    def _initialize(self, claim, node, now):
        starting = {_NOT_READY, *(taint["key"] for taint in claim.spec.get("startupTaints") or [])}
        requests = amounts(claim.spec.get("resources", {}).get("requests"))
        has_devices = all(node.allocatable.get(resource) for resource, amount in requests.items() if amount)
        if "Ready" in node.conditions and has_devices and not starting & {each.key for each in node.taints}:
            self._api.patch("Node", node.name, {"metadata": {"labels": {INITIALIZED: "true"}}})
            set_conditions(self._api, claim.manifest, now, Initialized="Initialized", Ready="Ready")

    def _terminate(self, machine, view, now):
        claim = machine.claim
        node = machine.node
        records = [record for record in (node, claim) if record]
        if not any(FINALIZER in record.finalizers for record in records):
            return
        if node and not node.disrupted:
            set_disrupted(self._api, node, True)
            return
        if staying := [record for record in records if not record.deleted]:
            self._api.delete(staying[0].manifest)
        if not self._drained(machine, view, now) or staying:
            return
        provider_id = records[0].provider_id
        # A deletion can overtake the status write. The real one's garbage collector ends such an instance.
        if not provider_id and claim and (launched := self._launched.get(claim.manifest["metadata"]["uid"])):
            provider_id = launched[1]["providerID"]
        if provider_id:
            self._cloud.terminate(provider_id.rpartition("/")[2])
        for record in records:
            patch(
                self._api, record, {"finalizers": [each for each in record.finalizers if each != FINALIZER]}
            )

    def _drained(self, machine, view, now):
        """At the end of `terminationGracePeriod`, pods are deleted whatever protects them."""
        claim = machine.claim
        grace = parse_duration(claim.spec.get("terminationGracePeriod", "")) if claim else None
        deadline = (claim.deleted or now) + grace if grace is not None else None
        disrupted = taints_of([DISRUPTED])
        leaving = [pod for pod in machine.pods if not (pod.tied_to_node or pod.shape.tolerates(disrupted))]
        for pod in leaving:
            if pod.terminating:
                continue
            own_grace = timedelta(seconds=pod.manifest["spec"].get("terminationGracePeriodSeconds", 30))
            # 429 is a PodDisruptionBudget's refusal, and 500 the answer for a pod that has two.
            with unless_overtaken(429, 500):
                if deadline and now >= deadline - own_grace:
                    self._api.delete(pod.manifest)
                elif not pod.do_not_disrupt(now):
                    self._api.evict(pod.namespace, pod.name, pod.uid)
        return not leaving


def _drift(claim, nodepool):
    """Why the NodeClaim has drifted, if it has. Hashes are compared only if they are of one version."""
    ours = claim.annotations
    theirs = nodepool.metadata.annotations
    comparable = HASH in ours and HASH in theirs and ours.get(HASH_VERSION) == theirs.get(HASH_VERSION)
    if comparable and ours[HASH] != theirs[HASH]:
        return "NodePoolDrifted"
    for key, requirement in nodepool.spec.template.spec.requirements.items():
        if key in claim.labels and not requirement.admits(claim.labels[key]):
            return "RequirementsDrifted"
    return None
