"""The node that one launch would become."""

from collections.abc import Mapping
from dataclasses import dataclass

from zonal_ri.errors import InputError
from zonal_ri.kube.cluster import Cluster, PodTemplate
from zonal_ri.kube.labels import is_custom
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.schema import Taint
from zonal_ri.launches.grid import amounts_at
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.template import NodeTemplate, why_no_launches
from zonal_ri.pricing.instances import BilledAs


@dataclass(frozen=True, kw_only=True)
class NewNode:
    nodepool: str
    billed_as: BilledAs
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]  # before its DaemonSets take their share
    daemons: tuple[PodTemplate, ...]  # the pods of the DaemonSets that would run on it
    for_sale: bool  # EC2 offers it at a known price. If not, it can be launched only into a free RI slot


def new_node(
    launches: LaunchModel,
    cluster: Cluster,
    nodepool_name: str,
    instance_type: str,
    zone: str,
    capacity_type: str,
    custom_labels: Mapping[str, str],
) -> NewNode:
    """Raises InputError, with the reason, if the NodePool could not launch it. Limits are not applied."""

    def refusal(reason: str) -> InputError:
        launch = f"{capacity_type} {instance_type} in {zone}"
        return InputError(f"NodePool {nodepool_name} cannot launch {launch}: {reason}")

    nodepool = cluster.manifests.nodepools.get(nodepool_name)
    if nodepool is None:
        raise refusal("there is no such NodePool")
    if reason := why_no_launches(nodepool, cluster.manifests) or _why_not_labels(nodepool, custom_labels):
        raise refusal(reason)
    cell = launches.axes.cell(instance_type, zone, capacity_type)
    if cell is None:
        raise refusal("it is not in the catalog")
    template = NodeTemplate.of(launches, nodepool, custom_labels)
    grid = template.grid
    if reason := grid.why_not([*template.checks, *grid.obstacles], cell):
        raise refusal(reason)

    daemons = template.daemons(cluster)
    return NewNode(
        nodepool=nodepool.name,
        billed_as=grid.billed_as(cell),
        labels=grid.labels_at(cell) | template.labels,
        taints=template.taints,
        capacity=amounts_at(grid.capacity, cell),
        allocatable=amounts_at(grid.allocatable, cell),
        daemons=tuple(pod for pod, runs in zip(daemons.pods, daemons.runs[cell], strict=True) if runs),
        for_sale=bool(grid.for_sale[cell]),
    )


def _why_not_labels(nodepool: NodePool, custom_labels: Mapping[str, str]) -> str | None:
    for key, value in custom_labels.items():
        if not is_custom(key) or key not in nodepool.requirements:
            return f"it defines no custom label {key}"
        if not nodepool.requirements.admits(key, value):
            return nodepool.requirements[key].mismatch("the launch", value)
    return None
