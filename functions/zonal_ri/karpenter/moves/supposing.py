"""Copies of a cluster, and of a pool's count, in which something has been done. Nothing is written."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from zonal_ri.accounting.offerings import Offering, Usage
from zonal_ri.consolidation.plan import Launch, Move
from zonal_ri.inventory.validation import Document, validated
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import HOSTNAME
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.objects import MODELS, Objects
from zonal_ri.kube.quantities import spell
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.node import new_node


def opted_in(objects: Objects, names: Collection[str]) -> Objects:
    def labelled(original: NodePool) -> NodePool:
        labels = {**original.metadata.labels, ENABLED: "true"}
        return original.but(metadata=original.metadata.but(labels=labels))

    originals = tuple(labelled(each) if each.name in names else each for each in objects.originals)
    return replace(objects, originals=originals)


def with_nodepools(
    cluster: Cluster, originals: Sequence[NodePool], generated: Collection[Document]
) -> Cluster:
    """`originals` are the cluster's own, some of them perhaps opted in."""
    names = {original.name for original in originals}
    unchanged = [each for each in cluster.documents["NodePool"] if _name_in(each) in names]
    readable = names & cluster.manifests.nodepools.keys()
    cluster = cluster.replacing("NodePool", unchanged, [each for each in originals if each.name in readable])
    return _changed(cluster, "NodePool", (), generated)


def with_node_claims(cluster: Cluster) -> Cluster:
    """An export need not list them, since each of Karpenter's nodes has one."""
    if cluster.objects["NodeClaim"]:
        return cluster
    nodes = [node for node in cluster.nodes.values() if node.nodepool]
    return _changed(cluster, "NodeClaim", (), list(map(_node_claim_of, nodes)))


def after_moves(cluster: Cluster, launches: LaunchModel, moves: Iterable[Move]) -> Cluster:
    new_nodes: dict[str, Document] = {}
    deleted = set[str]()
    destinations: dict[str, str] = {}
    reused: dict[str, str] = {}  # by the name in the plan
    for move in moves:
        reused |= {new.name: new.reuses for new in move.launch if new.reuses}
        new_nodes |= {new.name: _node_of(new, cluster, launches) for new in move.launch if not new.reuses}
        destinations |= {key: reused.get(node, node) for key, node in move.pods.items()}
        deleted.update(reused.get(node, node) for node in move.deleted)

    staying = [document for name, document in new_nodes.items() if name not in deleted]
    cluster = _changed(cluster, "Node", deleted, staying)
    claims = {claim.name for claim in cluster.objects["NodeClaim"] if claim.node_name in deleted}
    new_claims = [_node_claim_of(cluster.nodes[_name_in(document)]) for document in staying]
    cluster = _changed(cluster, "NodeClaim", claims, new_claims)
    return _with_pods_moved(cluster, destinations, deleted)


def recounted(pool: Offering, cluster: str | None, changes: Mapping[str, int]) -> Offering:
    """`changes` has how many more of the pool's instances each of the cluster's NodePools has."""
    counts = Counter({(each.cluster, each.nodepool): each.instances for each in pool.usage})
    for nodepool, change in changes.items():
        rows = [
            row for row in counts if row[1] == nodepool and (cluster is None or row[0] in (cluster, None))
        ]
        counts[rows[0] if rows else (cluster, nodepool)] += change
    used = max(0, pool.used + sum(changes.values()))
    return replace(
        pool,
        used=used,
        available=0 if pool.stale else max(0, pool.reserved - used - pool.claimed),
        usage=tuple(Usage(*row, instances) for row, instances in (+counts).items()),
    )


def _changed(cluster: Cluster, kind: str, without: Collection[str], added: Collection[Document]) -> Cluster:
    documents = [each for each in cluster.documents[kind] if _name_in(each) not in without]
    objects = [each for each in cluster.objects[kind] if each.name not in without]
    parsed = [validated(MODELS[kind], each, kind) for each in added]
    return cluster.replacing(kind, [*documents, *added], [*objects, *parsed])


def _with_pods_moved(cluster: Cluster, destinations: Mapping[str, str], deleted: Collection[str]) -> Cluster:
    """Any other pod on a deleted node belongs to that node, and ends with it."""
    pods = [
        pod.but(node_name=destinations[pod.key]) if pod.key in destinations else pod
        for pod in cluster.objects["Pod"]
        if pod.key in destinations or pod.node_name not in deleted
    ]
    documents: list[Document] = []
    for document in cluster.documents["Pod"]:
        key = f"{document['metadata'].get('namespace') or 'default'}/{_name_in(document)}"
        if key in destinations:
            documents.append({**document, "spec": {**document["spec"], "nodeName": destinations[key]}})
        elif document["spec"].get("nodeName") not in deleted:
            documents.append(document)
    return cluster.replacing("Pod", documents, pods)


def _node_of(launch: Launch, cluster: Cluster, launches: LaunchModel) -> Document:
    """It has no DaemonSet pods, so their requests are taken off what it has to give."""
    new = new_node(launches, cluster, launch.nodepool, *launch.offering, launch.labels)
    room = Counter(new.allocatable)
    for daemon in new.daemons:
        room -= Counter(daemon.spec.requests())
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": launch.name, "labels": {**new.labels, HOSTNAME: launch.name}},
        "spec": {"taints": [taint.model_dump(by_alias=True, exclude_none=True) for taint in new.taints]},
        "status": {"capacity": _spelt(new.capacity), "allocatable": _spelt(room)},
    }


def _node_claim_of(node: Node) -> Document:
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": node.name, "labels": dict(node.labels)},
        "spec": {"requirements": []},
        "status": {
            "nodeName": node.name,
            "capacity": _spelt(node.status.capacity or node.status.allocatable),
            "conditions": [{"type": each, "status": "True"} for each in ("Launched", "Initialized")],
        },
    }


def _spelt(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: spell(resource, amount) for resource, amount in amounts.items()}


def _name_in(document: Document) -> str:
    return str(document["metadata"]["name"])
