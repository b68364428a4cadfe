"""Moves that nobody reads spare whatever would lose its work, or not come back."""

import pytest

from tests.consolidation.test_eviction import HARMLESS, LOSES_WORK, NEVER_EVICTED, becoming
from tests.karpenter.test_refill import Refilling, gpu_node, marked, paid_gpus

SPARED = {name: change for name, (change, _) in (LOSES_WORK | NEVER_EVICTED).items()}


def changed_node(name, change):
    node, pod = gpu_node(name)
    return [node, becoming(pod, change)]


@pytest.mark.parametrize("name", SPARED)
def test_refill_spares_a_pod_and_moves_the_one_beside_it(name):
    cluster = paid_gpus(changed_node("a", SPARED[name]), gpu_node("b"), slots=2)
    refill = Refilling(cluster)
    refill()
    assert ([each.node for each in refill.refiller.outlook.possible], marked(cluster)) == (["b"], ["b"])


@pytest.mark.parametrize("name", HARMLESS)
def test_refill_moves_a_pod_that_would_simply_run_again(name):
    cluster = paid_gpus(changed_node("a", HARMLESS[name]))
    Refilling(cluster)()
    assert marked(cluster) == ["a"]


def test_refill_is_called_off_if_a_pod_joins_a_group_before_karpenter_begins():
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    refill()
    assert marked(cluster) == ["a"]
    cluster.api.patch("Pod", "on-a", SPARED["Kueue"])
    cluster.run(60, refill)
    assert (marked(cluster), cluster.evictions) == ([], [])
