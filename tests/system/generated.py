"""The generated NodePools on an API server that no controller runs against."""

from harness.objects import node_claim, owned_by
from harness.world import G5, A

OURS = "--selector=zonal-ri/generated"


def state(kube):
    """Each generated NodePool's cap, and how many overlays there are."""
    return [p["spec"]["limits"]["cpu"] for p in kube.get("nodepools", OURS)], len(
        kube.get("nodeoverlays", OURS)
    )


def add_nodes(kube, world, *names):
    (generated,) = (p["metadata"]["name"] for p in kube.get("nodepools", OURS))
    kube.apply(*(node_claim(name, nodepool=generated, node_class="default") for name in names))
    return [world.ec2.launch(G5, A, tags=owned_by(generated)) for _ in names]
