"""The NodeClaims for a move's new nodes, made as Karpenter makes its own."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable

from zonal_ri.consolidation.plan import Launch, Move
from zonal_ri.karpenter.generated import Manifest
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.recheck import shape_of
from zonal_ri.karpenter.moves.steering.session import ChangedError, Session, StoppedError, Waiting
from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube import labels, quantities
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.objects import parse_node_claim
from zonal_ri.kube.ours import is_for_slots
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirement

# Without these, a node would never drift when its NodePool changes.
_HASHES = (labels.HASH, labels.HASH_VERSION)
_LONGEST_PREFIX = 56  # of a name, which has 63 characters at most


class NotLaunchedError(ChangedError):
    def __init__(self, launch: Launch) -> None:
        super().__init__(
            f"Karpenter gave up launching {launch.capacity_type} {launch.instance_type} in {launch.zone}, "
            "as it does when EC2 has no capacity"
        )
        self.launch = launch


def launch_nodes(session: Session, move: Move, view: View, nodes: dict[str, str]) -> Waiting:
    """Until every new node can take pods. `nodes` gains each one's real name, by its name in the plan."""
    launches = [new for new in move.launch if not new.reuses]
    _require_limits(launches, move.deleted, view)
    node_claims = {}
    for new in launches:
        pods = [pod for pod in view.cluster.pods if move.pods.get(pod.key) == new.name]
        session.require_lease()
        created = session.kube.create(node_claim(new, view.cluster.manifests.nodepools[new.nodepool], pods))
        node_claims[new.name] = created["metadata"]["name"]
        session.progress(f"  launching {new.name}, {new.instance_type}, as NodeClaim {node_claims[new.name]}")

    def look() -> str | None:
        ready = {node.name for node in session.state.nodes() if node.ready}
        for new in launches:
            manifest = session.kube.get("NodeClaim", node_claims[new.name])
            if manifest is None or (claim := parse_node_claim(manifest)).deleting:
                raise NotLaunchedError(new)
            if claim.initialized and claim.node_name and claim.node_name in ready:
                nodes[new.name] = claim.node_name
        starting = [claim for name, claim in node_claims.items() if name not in nodes]
        return f"NodeClaim {starting[0]} to be initialized" if starting else None

    yield from session.wait(look)


def node_claim(launch: Launch, nodepool: NodePool, pods: Iterable[Pod]) -> Manifest:
    template = nodepool.spec.template
    spec = dict(nodepool.raw_spec["template"]["spec"])
    pins = {
        labels.INSTANCE_TYPE: launch.instance_type,
        labels.ZONE: launch.zone,
        labels.CAPACITY_TYPE: launch.capacity_type,
    }
    # One instance type could never meet minValues.
    inherited = [
        {field: value for field, value in requirement.items() if field != "minValues"}
        for requirement in spec.get("requirements", [])
        if requirement["key"] not in pins
    ]
    spec["requirements"] = inherited + [
        {"key": key, "operator": "In", "values": [value]} for key, value in (pins | launch.labels).items()
    ]
    # Karpenter calls a node initialized only once the device plugins have registered what it requests.
    devices = {resource: "1" for pod in pods for resource in pod.requests if "/" in resource}
    if devices:
        spec["resources"] = {"requests": devices}

    hashes = {key: value for key, value in nodepool.metadata.annotations.items() if key in _HASHES}
    node_class = spec["nodeClassRef"]
    class_label = {f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"]}
    owner = {
        "apiVersion": nodepool.api_version,
        "kind": "NodePool",
        "name": nodepool.name,
        "uid": nodepool.metadata.uid,
    }
    metadata = {
        "name": f"{nodepool.name[:_LONGEST_PREFIX].rstrip('.')}-{secrets.token_hex(3)}",
        "labels": _open_labels(nodepool) | launch.labels | nodepool.node_labels | class_label,
        "annotations": template.metadata.annotations | hashes | {marks.LAUNCHED: "true"},
        "ownerReferences": [owner],
    }
    # Unless it is held, Karpenter removes it as empty before the pods arrive.
    return marks.held(
        {"apiVersion": nodepool.api_version, "kind": "NodeClaim", "metadata": metadata, "spec": spec}
    )


def _open_labels(nodepool: NodePool) -> dict[str, str]:
    """A value for each custom label that the NodePool demands. A node without one would drift at once."""
    return {
        key: _some_value(wanted)
        for key, wanted in nodepool.requirements.items()
        if labels.is_custom(key) and not wanted.may_be_absent and wanted.satisfiable
    }


def _some_value(wanted: Requirement) -> str:
    if wanted.only:
        return min(wanted.only)
    first = wanted.lowest or 0
    numbers = (str(number) for number in range(first, first + len(wanted.never) + 1))
    return next(filter(wanted.admits, numbers), str(first))


def _require_limits(every_launch: list[Launch], deleted: Collection[str], view: View) -> None:
    """Karpenter does not apply `limits` to our NodeClaims, and a plan does not see launches under way."""
    for name in sorted({new.nodepool for new in every_launch}):
        nodepool = view.cluster.manifests.nodepools[name]
        launches = [new for new in every_launch if new.nodepool == name]
        if is_for_slots(nodepool) and len(launches) > view.slots_under_cap(
            nodepool, launches[0].instance_type
        ):
            raise ChangedError(f"NodePool {name} is at its cap")

        added = Counter[str]()
        for new in launches:
            added.update({**shape_of(new, view).capacity, "nodes": quantities.ONE})
        in_use = Counter[str]()
        for claim in view.staying_in(name):
            if claim.node_name not in deleted:  # as in Karpenter's own replacements
                # Until it is launched, all that is known is what it requests.
                in_use.update((claim.capacity or claim.requests) | {"nodes": quantities.ONE})
        for resource, limit in nodepool.spec.limits.items():
            if added[resource] and in_use[resource] + added[resource] > limit:
                raise StoppedError(
                    f"with its launches under way, NodePool {name} would pass its limit on {resource}"
                )
