"""A live cluster that the release's own `sync` has written is taken over, in the middle of a refill."""

import json

import pytest

from harness.objects import ON_DEMAND, original, types
from harness.world import G5, A
from tests.released import released_tree
from tests.system.live_api import holds
from zonal_ri.karpenter.generated import CAPPED_AT
from zonal_ri.karpenter.moves.history import HISTORY
from zonal_ri.kube.lease import MOVES, NAMESPACE
from zonal_ri.kube.ours import POOL
from zonal_ri.kube.ours import REFILL as MARK

pytestmark = pytest.mark.system

FLAGS = ("--refill", "--refill-after=1s", "--commitments")
# Each has an original, a pod and a commitment of its own.
TYPE_OF = {
    "open": "m6a.xlarge",
    "held": "c5a.xlarge",
    "opted-out": "c6a.xlarge",
    "ended": "r6a.xlarge",
    "allowance": "m5.xlarge",
}


def generated(live):
    """By the name of the original."""
    found = live.api.list("NodePool", "zonal-ri/generated=true")
    return {each["metadata"]["annotations"]["zonal-ri/original"]: each for each in found}


def caps(live):
    return {name: each["spec"]["limits"]["cpu"] for name, each in generated(live).items()}


def written(live):
    """All that Karpenter acts on, and all that sync remembers in a NodePool."""
    return {
        name: (each["metadata"]["uid"], ours(each["metadata"]["annotations"]), each["spec"])
        for name, each in generated(live).items()
    }


def ours(annotations):
    return {key: value for key, value in annotations.items() if key.startswith("zonal-ri/")}


def node_claims(live):
    claims = live.api.list("NodeClaim")
    return {each["metadata"]["uid"]: each["metadata"]["annotations"] for each in claims}


def moves(live):
    lease = live.api.get("Lease", MOVES, NAMESPACE)
    return json.loads(lease["metadata"]["annotations"][HISTORY])["moves"]


def bring_into_every_state(live, ris):
    live.until(lambda: generated(live).keys() == TYPE_OF.keys())
    for name in TYPE_OF:
        live.deploy(name, 1, 3, "2Gi", nodeSelector={"team": name})
    live.settle(quiet=0.5)
    assert all(
        each["metadata"]["name"].startswith("zonal-ri-") for each in live.api.list("NodeClaim", "team")
    )
    live.server.kubectl("annotate", "nodepool/held", "zonal-ri/allow-accelerated=ture")
    live.server.kubectl("label", "nodepool/opted-out", "zonal-ri/enabled-")
    live.world.ec2.ris.change(ris["ended"], State="retired")
    live.world.sweep()
    live.until(
        lambda: caps(live) == {"open": "8", "held": "4", "opted-out": "0", "ended": "0", "allowance": "8"}
    )


def test_no_nodepool_is_replaced_no_node_drifts_and_the_refill_is_finished(live):
    release = released_tree()
    live.server.kubectl("apply", "-f", release / "infra/kubernetes/refill/rbac.yaml")
    for name, instance_type in TYPE_OF.items():
        live.api.create(original(name, ON_DEMAND, types(instance_type), taints=[], labels={"team": name}))
    live.api.create(original("gpu", ON_DEMAND, types(G5, "g4dn.xlarge")))
    live.deploy("paid", 1, 2, "8Gi", gpus=1)
    live.settle(quiet=0.5)
    ris = {
        name: live.world.reserve(2, instance_type, None if name == "allowance" else A)
        for name, instance_type in TYPE_OF.items()
    }
    old = live.sync(*FLAGS, PYTHONPATH=str(release / "functions"))
    bring_into_every_state(live, ris)
    annotations = {name: each["metadata"]["annotations"] for name, each in generated(live).items()}
    assert {name for name in annotations if CAPPED_AT in annotations[name]} == {"opted-out", "ended"}
    assert annotations["allowance"][POOL].startswith("any-zone/")

    with live.without_karpenter():
        live.world.reserve(1, G5, A)
        live.until(lambda: any(MARK in each for each in node_claims(live).values()))
        new = live.sync(*FLAGS)
        live.until(lambda: "standing by" in new.log)
        before = written(live), node_claims(live), moves(live)
        old.process.kill()  # a clean stop would call the waiting move off
        live.until(lambda: new.leads)
        new.wait_for_passes(3)
        assert (written(live), node_claims(live), moves(live)) == before

    live.until(lambda: new.samples("refill_moves").get(("done",)))
    live.settle()
    (move,) = moves(live)
    assert (move["started_at"], move["outcome"]) == (before[2][0]["started_at"], "done")
    assert [name.partition("-")[0] for name in live.evicted()] == ["paid"]
    assert before[1].keys() - node_claims(live).keys() == {move["node_claim_uid"]}
    assert not any(holds(claim, "Drifted") for claim in live.api.list("NodeClaim"))
    assert (written(live), live.pending()) == (before[0], [])
