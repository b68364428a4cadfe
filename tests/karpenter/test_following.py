"""For as long as a generated NodePool has nodes, it follows its original."""

from copy import deepcopy
from datetime import timedelta

import pytest

from harness.objects import ON_DEMAND, OPT_IN, catalog, need, nodepool, original, owned_by, types
from harness.standin.scenes import budget, cluster_with, syncing
from harness.world import G5, A, B
from tests.karpenter.refilling import fleet
from zonal_ri.karpenter.protection import NO_CONSOLIDATION
from zonal_ri.kube.labels import ZONE

FREEZES = [budget("0"), {"consolidateAfter": "Never"}, {"budgets": [NO_CONSOLIDATION]}]


def default(*requirements, **spec):
    allowed = types("c6a.large", "m5.8xlarge")
    return nodepool("default", ON_DEMAND, allowed, *requirements, metadata=OPT_IN, **spec)


def retired(disruption):
    """One small pod on a large node whose RI has just ended."""
    cluster = cluster_with(default(disruption=disruption), startup_seconds=10)
    cluster.reserve("m5.8xlarge", A, 1, end=timedelta(hours=30))
    sync = syncing(cluster)
    cluster.deploy("web", 1, "500m", "1Gi")
    cluster.run(60, sync)
    assert fleet(cluster) == {"m5.8xlarge": 1}
    cluster.clock.advance(30 * 3600)
    sync()
    return cluster, sync


@pytest.mark.parametrize("freeze", FREEZES)
def test_a_freeze_that_begins_after_the_ri_has_ended_holds(freeze):
    cluster, sync = retired(budget("100%"))
    cluster.apply(default(disruption=freeze))
    cluster.run(300, sync)
    assert (fleet(cluster), cluster.evictions) == ({"m5.8xlarge": 1}, [])


@pytest.mark.parametrize("freeze", FREEZES)
def test_lifting_a_freeze_lets_the_node_go(freeze):
    cluster, sync = retired({"consolidateAfter": "10s"} | freeze)
    cluster.run(120, sync)
    assert fleet(cluster) == {"m5.8xlarge": 1}
    cluster.apply(default(disruption=budget("100%")))
    cluster.run(300, sync)
    assert fleet(cluster) == {"c6a.large": 1}


WHEN_EMPTY = budget("100%") | {"consolidationPolicy": "WhenEmpty"}


@pytest.mark.parametrize(
    ("edit", "evictions"),
    [
        (default(need(ZONE, "In", B)), 1),
        (default(need(ZONE, "NotIn", A)), 1),
        (default(types("c6a.large")), 1),
        (default(labels={"team": "web"}), 1),
        (default(need(ZONE, "In", A, B)), 0),
        (default(), 0),
    ],
)
def test_its_nodes_drift_when_the_originals_would(edit, evictions):
    cluster, sync = retired(WHEN_EMPTY)
    cluster.apply(edit)
    cluster.run(300, sync)
    assert len(cluster.evictions) == evictions


def test_a_zone_that_is_put_back_during_a_freeze_drifts_nothing():
    cluster, sync = retired(WHEN_EMPTY | budget("0"))
    cluster.apply(default(need(ZONE, "In", B)))
    cluster.run(60, sync)
    cluster.apply(default())
    cluster.run(60, sync)
    cluster.apply(default(disruption=WHEN_EMPTY))
    cluster.run(300, sync)
    assert cluster.evictions == []


@pytest.fixture
def render(world, cli):
    def run(*given, cluster="prod"):
        return cli(
            "karpenter", "render", "--cluster", cluster, catalog(), world.exports(), *given, "-o", "json"
        )

    return run


def test_render_prints_the_freeze_of_an_original_that_has_opted_out(world, render):
    world.ec2.buy(G5, A, 1)
    (generated,) = render(original()).json["items"]
    world.ec2.launch(G5, A, tags=owned_by(generated["metadata"]["name"]))
    (printed,) = render(original(metadata={}, disruption=budget("0")), deepcopy(generated)).json["items"]
    assert (printed["spec"]["disruption"], printed["spec"]["limits"]) == (budget("0"), {"cpu": "0"})
    assert printed["spec"]["template"] == generated["spec"]["template"]


def test_a_mistyped_cluster_name_is_noticed_by_the_originals_instances(world, render):
    world.ec2.buy(G5, A, 3)
    world.ec2.launch(G5, A, tags=owned_by("gpu", cluster="train"))
    assert "gpu has instances in cluster train and none in trian" in render(original(), cluster="trian").err
    assert "has instances in" not in render(original(), cluster="train").err
    assert "has instances in" not in render(original("other"), cluster="serve").err
    world.ec2.launch(G5, A, tags=owned_by("gpu", cluster="serve"))
    assert "has instances in" not in render(original(), cluster="serve").err
