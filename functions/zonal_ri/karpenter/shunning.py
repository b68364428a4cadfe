"""A pod that shuns a NodePool by name does not shun those generated from it, which have other names."""

from collections.abc import Iterable

from zonal_ri.kube.labels import NODEPOOL, is_custom
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirements


def why_shunned(original: NodePool, pods: Iterable[Pod]) -> str | None:
    """Names a pod that nothing but the original's name may be keeping off its nodes."""
    taints = tuple(original.spec.template.spec.taints)
    for pod in pods:
        if original.name not in pod.spec.shunned_nodepools or not pod.spec.tolerates(taints):
            continue
        if any(_other_labels_could_match(original, term) for term in pod.spec.node_terms):
            return (
                f"pod {pod.key} shuns it by name, and could be put on a NodePool generated from it: "
                "have the pod shun a label of the NodePool's template instead"
            )
    return None


def _other_labels_could_match(original: NodePool, term: Requirements) -> bool:
    node_labels = original.node_labels | original.added_labels
    left_open = original.requirements.keys() - node_labels.keys()
    keys = [key for key in term if is_custom(key) and key != NODEPOOL and key not in left_open]
    return all(term[key].admits(node_labels.get(key)) for key in keys)
