"""Reads as much of an account and its cluster as can be read, for `savings` and `explain`."""

from collections.abc import Collection, Sequence

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import UNREAD, Snapshot
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.advice.situation import Situation
from zonal_ri.cli.inputs import open_cluster
from zonal_ri.cli.streams import note
from zonal_ri.errors import AwsError, InputError, KubernetesError, ZonalRiError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.kube.cluster import KINDS, Cluster
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.state import ClusterState


def read_situation(
    inputs: Inputs,
    cluster_name: str | None,
    kubeconfig: str | None,
    context: str | None,
    *,
    needs_a_cluster: bool,
) -> Situation:
    unseen: list[str] = []
    cluster: Cluster | None
    if inputs.exports.has("Node"):
        cluster = Cluster.exported(inputs.exports)
        objects = Objects.from_exports(inputs.exports, cluster.objects)
    elif any(map(inputs.exports.has, KINDS)):
        if needs_a_cluster:
            raise InputError(
                "the files hold Kubernetes objects but no nodes: add nodes and pods to the export"
            )
        cluster, objects = None, Objects.from_exports(inputs.exports)
        unseen.append("the files hold no nodes, so no pod was considered: add nodes and pods to the export")
    else:
        try:
            cluster, objects = _live_cluster(kubeconfig, context)
            inputs = inputs.for_cluster([node.instance_id for node in cluster.nodes.values()])
        except (InputError, KubernetesError) as error:
            if needs_a_cluster or kubeconfig or context:
                raise
            cluster, objects = None, Objects.of([])
            unseen.append(f"no cluster was read, so no pod was considered: {error}")

    snapshot, instances = _count(inputs, unseen)
    if cluster and instances:
        listed = {instance.id for instance in instances}
        ids = {node.instance_id for node in cluster.nodes.values() if node.instance_id}
        if ids and ids.isdisjoint(listed):
            unseen.append(
                "none of the cluster's nodes is among the instances: is it in this account and Region?"
            )
    return Situation(
        snapshot=snapshot,
        instances=instances,
        commitments=inputs.commitments,
        catalog=inputs.catalog(),
        now=inputs.clock(),
        cluster=cluster,
        objects=objects,
        named_cluster=cluster_name,
        unseen=unseen,
    )


def _live_cluster(kubeconfig: str | None, context: str | None) -> tuple[Cluster, Objects]:
    state = ClusterState(open_cluster(kubeconfig, context))
    cluster = state.cluster()
    note(f"Read {len(cluster.nodes):,} nodes and {len(cluster.pods):,} pods")
    return cluster, state.objects()


def _count(inputs: Inputs, unseen: list[str]) -> tuple[Snapshot, Sequence[Instance]]:
    """A fresh ledger comes first, since it also knows the claims. Either source will do without the other."""
    from_the_ledger = _read_ledger(inputs, unseen) if inputs.table else UNREAD
    try:
        counts = inputs.counts_to_explain(_every_instance)
    except AwsError as error:
        if from_the_ledger is UNREAD:
            raise
        unseen.append(f"the instances were not read, so only Karpenter's were considered: {error}")
        return from_the_ledger, ()
    unseen += [f"{each.name} was not read: {each.reason}" for each in counts.unread]
    censuses = list(counts.censuses)
    if len(censuses) > 1:
        others = sorted({str(account) for account, census in censuses if census.pools} - {inputs.home})
        unseen += [f"account {each} has Zonal RIs too: run again with --account {each}" for each in others]
        censuses = [each for each in censuses if each[0] == inputs.home]
    if len(censuses) > 1:
        raise InputError(f"account {inputs.home} has exports of several Regions: give those of one")
    if not censuses:
        if from_the_ledger is UNREAD:
            raise InputError(
                "the files hold no RIs: add aws ec2 describe-reserved-instances, or pass --table"
            )
        return from_the_ledger, inputs.exports.instances()
    ((_, census),) = censuses
    is_fresh = from_the_ledger.complete and not any(pool.stale for pool in from_the_ledger.offerings)
    if from_the_ledger is not UNREAD and not is_fresh:
        unseen.append("the ledger is stale, so the slots were counted from EC2. sync moves nothing meanwhile")
    return from_the_ledger if is_fresh else census.snapshot(), census.instances


def _read_ledger(inputs: Inputs, unseen: list[str]) -> Snapshot:
    try:
        return inputs.snapshot()
    except ZonalRiError as error:
        unseen.append(f"the ledger was not read: {error}")
        return UNREAD


def _every_instance(ec2: Ec2, _: Collection[PoolKey]) -> dict[str, Instance]:
    return {instance.id: instance for instance in ec2.every_instance()}
