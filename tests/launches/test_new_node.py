import pytest

from harness.clusters import node, pod
from harness.objects import GPU, PRICES, TAINT, catalog, daemonset, need, node_class, nodepool, types
from harness.world import G5, A, B
from zonal_ri import InputError
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import INSTANCE_TYPE, NODEPOOL, ZONE
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.node import new_node
from zonal_ri.pricing.instances import BilledAs

TEAM = need("team", "In", "red", "blue")


def launch(*objects, instance_type=G5, zone=A, labels=None, prices=PRICES):
    cluster = Cluster.parse(objects)
    launches = LaunchModel(Catalog.from_exports(exports.of(catalog(prices))), cluster.manifests)
    return new_node(launches, cluster, "default", instance_type, zone, "on-demand", labels or {})


def test_a_new_node_has_what_its_type_and_its_nodepool_give_it():
    new = launch(nodepool("default", TEAM, labels={"tier": "1"}, taints=[TAINT]), labels={"team": "red"})
    wanted = {INSTANCE_TYPE: G5, ZONE: A, NODEPOOL: "default", "tier": "1", "team": "red"}
    assert wanted.items() <= new.labels.items()
    assert [taint.key for taint in new.taints] == [GPU]
    assert (new.capacity[CPU], new.allocatable[CPU], new.allocatable[GPU]) == (4000, 3920, ONE)
    assert new.billed_as == BilledAs(A, G5, "Linux/UNIX", "default", "on-demand")
    assert new.for_sale


def test_a_type_with_no_price_is_not_for_sale():
    assert not launch(nodepool("default"), prices=PRICES | {G5: None}).for_sale


def test_a_daemonset_runs_if_it_tolerates_the_node_and_selects_it_now_or_once_labelled():
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    new = launch(
        nodepool("default", taints=[TAINT]),
        node("old", G5, labels={"gpu.present": "true"}),
        pod("web", "old"),
        daemonset("everywhere", **tolerant),
        daemonset("intolerant"),
        daemonset("other-zone", nodeSelector={ZONE: B}, **tolerant),
        daemonset("once-labelled", nodeSelector={"gpu.present": "true"}, **tolerant),
        daemonset("never-labelled", nodeSelector={"fpga.present": "true"}, **tolerant),
    )
    assert [daemon.labels["app"] for daemon in new.daemons] == ["everywhere", "once-labelled"]


@pytest.mark.parametrize(
    ("objects", "asked", "reason"),
    [
        ([nodepool("other")], {}, "no such NodePool"),
        ([nodepool("default", replicas=2)], {}, "static"),
        ([nodepool("default")], {"instance_type": "z9.large"}, "not in the catalog"),
        ([nodepool("default", types("c4.large"))], {}, r"wanted In \[c4.large\]"),
        ([nodepool("default"), node_class(zones=[B])], {}, f"no subnet in {A}"),
        ([nodepool("default", TEAM)], {"labels": {"team": "green"}}, "the launch has green"),
        ([nodepool("default")], {"labels": {"team": "red"}}, "no custom label team"),
    ],
)
def test_a_launch_that_the_nodepool_could_not_make_is_refused_with_the_reason(objects, asked, reason):
    with pytest.raises(InputError, match=reason):
        launch(*objects, **asked)
