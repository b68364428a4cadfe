"""`explain` for a pod, a node or a NodeClaim that has launched."""

import pytest

from harness.clusters import mounts, node, pod, volume
from harness.objects import GPU, TAINT
from harness.world import G5, A, B
from tests.advice.asking import POOL, files_of, launch, paid_node, untouched
from tests.karpenter import consolidating as scenes
from zonal_ri.kube.labels import DO_NOT_DISRUPT, ZONE

POD = "pod/default/on-a"


def explain(cli, cluster, subject):
    return cli.json("explain", subject, *files_of(cluster))


def verdicts(explanation):
    return [(detail["id"].split("/")[1], detail["about"]) for detail in explanation["details"]]


@pytest.mark.parametrize("subject", [POD, "node/a", "nodes/a"])
def test_work_that_could_move_is_told_what_would_move_it(cli, subject):
    summary = explain(cli, untouched(*paid_node("a")), subject)["summary"]
    assert "costs $0.5260 an hour" in summary
    assert f"Moving its pods to {POOL} would save $0.5260 an hour" in summary
    assert "Fix: install the chart; then kubectl label nodepool gpu" in summary
    assert summary.endswith("refill.enabled=true")


def test_a_nodeclaim_that_has_launched_is_explained_as_its_node(cli):
    cluster = untouched(*paid_node("a"))
    (claim,) = cluster.store.list("NodeClaim")
    name = claim["metadata"]["name"]
    for subject in (name, f"nodeclaim/{name}"):
        assert (
            "has launched as node a. The node is an On-Demand g4dn"
            in explain(cli, cluster, subject)["summary"]
        )
    without_nodes = cli.json("explain", name, *files_of(cluster, kubectl=False), claim)
    assert "Not counted" in without_nodes["summary"]


def test_a_pod_on_an_ri_is_told_so(cli):
    own = node("a", G5, A, nodepool="gpu", taints=[TAINT])
    explanation = explain(cli, untouched(own, paid_node("a")[1]), POD)
    assert f"is on an RI: it fills a slot of {POOL}" in explanation["summary"]


def test_a_neighbour_that_pins_the_node_is_named(cli):
    neighbour = pod(
        "notebook", "a", app="notebook", annotations={DO_NOT_DISRUPT: "true"}, tolerations=[TAINT]
    )
    summary = explain(cli, untouched(*paid_node("a"), neighbour), POD)["summary"]
    assert f"It may not be moved: pod default/notebook is pinned: it is annotated {DO_NOT_DISRUPT}" in summary


@pytest.mark.parametrize(
    ("manifests", "spec", "about", "words"),
    [
        (paid_node("a", nodeSelector={ZONE: B}), {}, "selector", B),
        ([*paid_node("a", **mounts("data")), *volume("data", {ZONE: B})], {}, "volume", B),
        (
            paid_node("a"),
            {"metadata": {"annotations": {"zonal-ri/pools": "*/p5*"}}},
            "NodePool",
            "zonal-ri/pools",
        ),
        (
            paid_node("a"),
            {"limits": {GPU: "1"}, "disruption": {"consolidateAfter": "Never"}},
            "slots",
            "limit",
        ),
    ],
)
def test_the_one_thing_that_keeps_a_pod_out_is_named(cli, manifests, spec, about, words):
    explanation = explain(cli, untouched(*manifests, **spec), POD)
    assert verdicts(explanation) == [(G5, f"near miss on {about}")]
    assert words in explanation["summary"].partition("The nearest is")[2]


def test_near_misses_come_before_pools_that_could_never_hold_it(cli):
    cluster = untouched(*paid_node("a"))
    cluster.reserve("c6a.large", A, 1)
    launch(cluster, 1, G5, A)
    explanation = explain(cli, cluster, POD)
    assert verdicts(explanation) == [(G5, "near miss on slots"), ("c6a.large", "size, NodePool")]
    assert "no slot is free: 1 of 1 are used" in explanation["summary"]


def test_a_swap_that_only_consolidate_makes_is_found(cli):
    cluster = scenes.cheap_work_in_a_slot()
    (dear,) = (each for each in cluster.pods() if each.labels["app"] == "dear")
    summary = explain(cli, cluster, f"pod/default/{dear.name}")["summary"]
    assert "would save $0.2691 an hour" in summary
    assert summary.endswith("consolidate.enabled=true")


def test_a_pending_pod_is_told_whether_it_fits_a_slot(cli):
    cluster = untouched()
    cluster.store.create(pod("on-a", "", "2", "8Gi", {GPU: 1}, tolerations=[TAINT]))
    cluster.apply(*paid_node("b"))
    assert explain(cli, cluster, POD)["summary"] == f"It is Pending. It fits a free slot in {POOL}."


def test_a_node_that_karpenter_did_not_launch_gets_its_owners_fix(cli):
    own = node("managed", G5, B)
    del own["metadata"]["labels"]["karpenter.sh/nodepool"]
    cluster = untouched(own, pod("a", "managed"))
    (instance,) = cluster.cloud.instances.values()
    instance.tags["eks:nodegroup-name"] = "gpus"
    explanation = explain(cli, cluster, "node/managed")
    assert "It is in node group gpus" in explanation["summary"]
    assert explanation["details"][0]["reason"] == f"change the zone from {B} to {A}"


def test_for_a_pool_the_near_misses_come_first_with_their_owners(cli):
    cluster = untouched(slots=2)
    launch(cluster, 1, G5, A)
    launch(cluster, 1, G5, B, **{"aws:autoscaling:groupName": "render"})
    first, *rest = explain(cli, cluster, POOL)["details"]
    assert (first["about"], first["reason"]) == (
        "near miss on zone",
        f"{B}, not {A} (auto-scaling-group render)",
    )
    assert [detail["about"] for detail in rest] == ["RI", "counted"]


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("pod/on-a", "pod/NAMESPACE/NAME"),
        ("node/", "node/NAME"),
        ("pod/default/on-b", "is it default/on-a?"),
        ("node/elsewhere", "no node elsewhere"),
        ("nodeclaim/none", "no NodeClaim none"),
    ],
)
def test_a_subject_that_is_not_there_is_refused(cli, subject, cause):
    cli("explain", subject, *files_of(untouched(*paid_node("a")))).refused(cause)
