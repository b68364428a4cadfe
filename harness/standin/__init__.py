"""A stand-in for Karpenter, and a cluster in memory for it to run in.

It takes no decision from our planners, so it can judge them. tests/standin holds it to bills that were
seen on the real controller.

    karpenter.py    the controller's loop, and provisioning
    view.py         the cluster, as one step reads it
    pods.py         what a pod asks for, and the rules between pods
    offerings.py    what each NodePool can launch, cheapest first
    packing.py      the scheduling simulation
    lifecycle.py    a NodeClaim from launch to termination
    disruption.py   emptiness, drift and consolidation

    memory.py       `MemoryCluster`, which joins the stand-in to the following
    api.py, cloud.py, kubelets.py, scheduler.py, workloads.py

Left out: volumes, preferred affinities, `minValues`, `expireAfter`, static NodePools, Capacity Reservations,
Spot-to-Spot consolidation, and drift of a node class.
"""

from harness.standin.karpenter import Karpenter

__all__ = ["Karpenter"]
