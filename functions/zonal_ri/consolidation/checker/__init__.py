"""Replays a plan, a pod at a time, and refuses it if it breaks a rule.

A mistake in the search is caught only if the checker does not make it too. So this package reads the raw
manifests, and states every rule again, as plainly as it can. Do not share a rule between the two.

A rule is a function that returns what is wrong, or None. To add one, write it in one of these modules, add
it to that module's list, and add a mutation that it catches to tests/consolidation/test_mutations.py:

    scheduler.py   kube-scheduler's filter plugins
    topology.py    those of them that depend on the order in which pods return
    karpenter.py   what Karpenter would remove, and what it could launch
    eviction.py    which pods must not be evicted
    policies.py    what we promise beyond those
"""

from zonal_ri.consolidation.checker.replay import Checker, UnsafePlanError

__all__ = ["Checker", "UnsafePlanError"]
