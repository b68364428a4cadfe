"""`sync --refill` under its own RBAC, with the real scheduler."""

import shutil

import pytest

from harness.objects import ON_DEMAND, original, types
from harness.world import G5, ROOT, A
from tests.system.scenes import G4DN, GENERAL, RIGHTS, burst, events, one_paid_gpu_node
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.ours import REFILL as MARK

pytestmark = pytest.mark.system

REFILL = ("--refill", "--refill-after=2s")


@pytest.fixture
def may_refill(live):
    live.server.kubectl("apply", "-f", RIGHTS)


def test_the_component_adds_the_flag_and_the_rights(live, tmp_path):
    folder = shutil.copytree(ROOT / "infra/kubernetes", tmp_path / "kubernetes")
    settings = folder / "kustomization.yaml"
    settings.write_text(settings.read_text().replace("# components:", "components:"))
    built = live.server.kubectl("kustomize", folder)
    assert ("- --refill\n" in built, "- zonal-ri-moves\n" in built) == (True, True)


def test_the_stuck_cluster_shows_its_loss_and_reaches_0_by_refill(live, cli, may_refill):
    live.load("stuck", budget=None)
    once = ("karpenter", "sync", "--cluster=prod", "--table=zonal-ri-sandbox", "-f", live.catalog_path)
    shown = cli.json(*once, "--kubeconfig", live.server.ours, "--once", "--refill", "--dry-run")
    assert [(move["evictions"], move["hourly_saving"]) for move in shown["refills"]] == [(20, 1.224)]
    # With refill off, sync would let Karpenter move the pods to a smaller paid node.
    with live.without_karpenter():
        with live.sync() as watching:
            live.until(lambda: watching.samples("refill_possible_saving") == {(): 1.224})
        refilling = live.sync(*REFILL)
        refilling.wait_for_passes(1)
        assert (live.bill(), live.evicted()) == (1.224, [])
    live.until(lambda: refilling.samples("refill_moves").get(("done",)))
    live.settle()
    assert (live.bill(), live.pending(), len(live.evicted())) == (0, [], 20)
    assert events(live) == ["RefillDone", "RefillStarted"]


def test_a_killed_leaders_move_is_finished_and_a_protected_pod_stays(live, may_refill):
    nodepool = original("gpu", ON_DEMAND, types(G5, "g4dn.xlarge"))
    nodepool["spec"]["template"]["spec"]["terminationGracePeriod"] = "1s"
    live.server.apply(nodepool)
    live.deploy("movable", 1, 2, "8Gi", gpus=1)
    live.deploy("protected", 1, 2, "8Gi", gpus=1, annotations={DO_NOT_DISRUPT: "true"})
    live.settle()
    assert live.bill() == 2 * G4DN

    live.world.reserve(2, G5, A)
    first = live.sync(*REFILL)
    live.until(lambda: "RefillStarted" in events(live))
    first.process.kill()
    second = live.sync(*REFILL)
    live.until(lambda: second.samples("refill_moves").get(("done",)))
    live.settle()
    assert (live.bill(), live.pending()) == (G4DN, [])
    assert [name.partition("-")[0] for name in live.evicted()] == ["movable"]


def is_marked(live):
    return any(MARK in claim["metadata"]["annotations"] for claim in live.api.list("NodeClaim"))


def test_with_no_capacity_for_the_slot_the_paid_node_stays(live, may_refill):
    one_paid_gpu_node(live)
    live.world.reserve(1, G5, A)
    live.no_capacity(G5, A)
    refilling = live.sync(*REFILL)
    live.until(lambda: refilling.samples("refill_moves").get(("missed",)))
    live.settle()
    assert (live.bill(), live.evicted(), is_marked(live)) == (G4DN, [], False)
    assert events(live) == ["RefillMissed", "RefillStarted"]


def test_a_move_whose_slot_is_taken_before_karpenter_begins_is_cancelled(live, may_refill):
    one_paid_gpu_node(live)
    live.world.reserve(1, G5, A)
    with live.without_karpenter():
        refilling = live.sync(*REFILL)
        live.until(lambda: is_marked(live))
        live.world.ec2.launch(G5, A)
        live.until(lambda: refilling.samples("refill_moves").get(("cancelled",)))
    live.settle()
    assert (live.bill(), live.evicted(), is_marked(live)) == (G4DN, [], False)


def test_a_shrunken_node_whose_replacement_a_free_slot_blocks_moves_into_the_slot(live, may_refill):
    live.api.create(GENERAL)
    burst(live, 12)
    assert live.bill() == 0.306
    live.world.reserve(1, "m5.4xlarge", A)
    with live.without_karpenter():
        live.scale("web", 1)
        live.until(lambda: len(live.kubelets.seen("Pod")) == 1)
        refilling = live.sync(*REFILL)
        live.until(lambda: live.api.list("NodePool", "zonal-ri/generated=true"))
    live.until(lambda: refilling.samples("refill_moves").get(("done",)))
    live.settle()
    assert (live.bill(), live.pending(), len(live.evicted())) == (0, [], 1)


def test_an_idle_regional_ri_is_filled_and_nothing_moves_while_an_account_is_unread(live, may_refill):
    live.api.create(original("web", ON_DEMAND, types("c6a.xlarge", "m5.xlarge"), taints=[]))
    live.deploy("web", 1, 3, "2Gi")
    live.settle(quiet=0.5)
    live.world.ec2.buy("m5.large", None, 2)
    sibling = live.world.sandbox.organization.add("210987654321", "research")

    with live.sync(*REFILL, "--role=missing") as blind:
        live.until(lambda: sibling.id in blind.log)
        assert (events(live), live.api.list("NodePool", "zonal-ri/generated=true")) == ([], [])
    refilling = live.sync(*REFILL, "--organization")
    live.until(lambda: refilling.samples("refill_moves").get(("done",)))
    live.settle()
    assert [each["InstanceType"] for each in live.world.running()] == ["m5.xlarge"]
    assert (live.pending(), len(live.evicted())) == ([], 1)
