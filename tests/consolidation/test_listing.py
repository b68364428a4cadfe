"""Files that hold only some of a cluster's pods are not taken for a cluster of empty nodes."""

import pytest

from harness.clusters import node, pod, pod_budget
from harness.objects import catalog, daemonset
from tests.consolidation.scenes import C5A, default


def five_nodes(occupied):
    return [
        default(),
        *(node(f"n{number}", C5A) for number in range(5)),
        *(pod(f"p{number}", f"n{number}", "3800m") for number in range(occupied)),
    ]


def in_namespace(namespace, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


def system_pods():
    return [
        in_namespace("kube-system", pod(f"d{n}", f"n{n}", "0", app="cni", owner="DaemonSet"))
        for n in range(5)
    ]


def with_images():
    objects = five_nodes(5)
    objects[1]["status"]["images"] = [{"names": ["registry.example/eks/kube-proxy:v1"]}]
    return objects


CNI = in_namespace("kube-system", daemonset("cni")) | {"status": {"numberReady": 5}}
DATABASE = in_namespace("data", pod_budget("db", 1)) | {"status": {"currentHealthy": 3}}
PARTIAL = {
    "4 of Karpenter's 5 nodes look empty": five_nodes(1),
    "every pod is in the namespace kube-system": five_nodes(0) + system_pods(),
    "DaemonSet kube-system/cni has 5 ready pods": [*five_nodes(5), CNI],
    "PodDisruptionBudget data/db has 3 pods": [*five_nodes(5), *system_pods(), DATABASE],
    "has the images of kube-system's pods": with_images(),
}


@pytest.mark.parametrize("sign", PARTIAL)
def test_a_partial_listing_is_refused_with_its_sign(cli, sign):
    result = cli("consolidate", catalog(), PARTIAL[sign])
    (line,) = result.err.splitlines()
    assert (result.status, sign in line, "kubectl get pods -A" in line) == (2, True, True)


def test_one_empty_node_is_removed_with_a_warning(cli):
    plan = cli.json("consolidate", catalog(), five_nodes(4))
    assert [move["remove"] for move in plan["moves"]] == [["n4"]]
    assert any("kubectl get pods -A" in warning for warning in plan["warnings"])


def test_nodes_that_a_whole_listing_shows_to_be_empty_are_removed(cli):
    plan = cli.json("consolidate", catalog(), five_nodes(1), system_pods(), CNI)
    assert sum(len(move["remove"]) for move in plan["moves"]) == 4
    assert not any("kubectl" in warning for warning in plan["warnings"])
