"""`savings`, on exports of clusters and accounts that have nothing of ours."""

import pytest

from harness.clusters import node, pod, pod_budget
from harness.standin import exporting
from harness.world import G5, A, B
from tests import exported
from tests.advice.asking import ASG, G4DN, POOL, files_of, launch, paid_node, untouched
from tests.karpenter import consolidating as scenes
from zonal_ri.inputs.documents.exports import KINDS
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.kube.labels import DO_NOT_DISRUPT

PROTECTED = {DO_NOT_DISRUPT: "true"}


def savings(cli, cluster, *flags, kubectl=True):
    return cli.json("savings", *files_of(cluster, kubectl=kubectl), *flags)


def parts_of(found):
    return [(part["kind"], part["hourly_saving"], part["evictions"]) for part in found["parts"]]


def idle_in(found):
    return [(idle["slots"], idle["idle_hourly_cost"]) for idle in found["stays_idle"]]


def three_kinds(slots):
    cluster = untouched(*paid_node("serve"), *paid_node("train", annotations=PROTECTED), slots=slots)
    launch(cluster, 1, G5, B, **{ASG: "render"})
    return cluster


def test_one_figure_is_split_by_what_it_takes(cli):
    found = savings(cli, three_kinds(slots=5))
    assert parts_of(found) == [
        ("movable", G4DN, 1),
        ("when_work_ends", G4DN, 0),
        ("outside_karpenter", 1.006, None),
    ]
    assert (found["hourly_saving"], idle_in(found)) == (2.058, [(2, 2 * exporting.SLOT_COST)])
    movable, later, outside = found["parts"]
    assert "consolidate.enabled=true" in movable["fix"]
    assert f"kubectl label nodepool gpu {ENABLED}=true" in movable["fix"]
    assert DO_NOT_DISRUPT in later["what"]
    assert f"Auto Scaling group render: change the zone from {B} to {A}" in outside["what"]


@pytest.mark.parametrize(("slots", "kinds"), [(0, 0), (1, 1), (2, 2), (3, 3)])
def test_no_slot_is_in_two_parts_and_an_idle_cost_is_no_saving(cli, slots, kinds):
    found = savings(cli, three_kinds(slots))
    assert [part["slots"] for part in found["parts"]] == [{POOL: 1}] * kinds
    assert (found["hourly_saving"], idle_in(found)) == ([0, G4DN, 1.052, 2.058][kinds], [])


def test_a_slot_that_an_unlisted_node_fills_is_not_blamed_on_another_account(cli):
    cluster = scenes.cheap_work_in_a_slot()
    cluster.cloud.instances.clear()
    (idle,) = savings(cli, cluster)["stays_idle"]
    assert "that the count of instances lacks" in idle["why"]


@pytest.mark.parametrize(
    "scene",
    [scenes.half_empty_slots, scenes.cheap_work_in_a_slot, scenes.two_for_one],
    ids=lambda f: f.__name__,
)
def test_what_is_movable_is_what_consolidate_then_saves(cli, scene):
    cluster = scene()
    found = savings(cli, cluster)
    before = cluster.bill()
    cluster.run(900, scenes.consolidating(cluster))
    assert parts_of(found) == [("movable", pytest.approx(before - cluster.bill()), len(cluster.evictions))]


@pytest.mark.parametrize(
    ("manifests", "spec"),
    [
        (paid_node("a", owner="Job"), {}),
        (paid_node("a", owner=None), {}),
        ([*paid_node("a"), pod_budget("none", 0, app="a")], {}),
        (paid_node("a"), {"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"}}),
        (paid_node("a"), {"disruption": {"consolidateAfter": "1m", "budgets": [{"nodes": "0"}]}}),
    ],
    ids=["a Job", "a bare pod", "a PodDisruptionBudget", "WhenEmpty", "a change freeze"],
)
def test_work_that_may_not_be_moved_saves_only_when_it_ends(cli, manifests, spec):
    assert parts_of(savings(cli, untouched(*manifests, **spec))) == [("when_work_ends", G4DN, 0)]


def test_work_that_fits_no_slot_saves_nothing(cli):
    found = savings(cli, untouched(*paid_node("a", nodeSelector={"topology.kubernetes.io/zone": B})))
    assert (found["hourly_saving"], found["parts"], idle_in(found)) == (0, [], [(1, exporting.SLOT_COST)])


def test_an_export_need_not_list_nodeclaims(cli):
    cluster = three_kinds(slots=5)
    documents, *at = files_of(cluster, kubectl=False)
    documents += exporting.of_kubectl(cluster, set(KINDS) - {"NodeClaim"})
    assert cli.json("savings", documents, *at)["hourly_saving"] == 2.058


def test_with_no_cluster_it_says_so_and_gives_the_rest(cli):
    found = savings(cli, three_kinds(slots=5), kubectl=False)
    assert parts_of(found) == [("outside_karpenter", 1.006, None)]
    assert any("no cluster was read" in line for line in found["warnings"])
    assert any("cluster prod was not read, so its 2 Karpenter nodes" in line for line in found["warnings"])


@pytest.mark.parametrize(
    ("tags", "what", "fix"),
    [
        ({ASG: "a; rm"}, "Auto Scaling group a; rm", "--auto-scaling-group-name 'a; rm' "),
        ({ASG: "eks-1", "eks:nodegroup-name": "gpus"}, "node group gpus", "--nodegroup-name gpus-ri"),
        ({"parallelcluster:cluster-name": "hpc"}, "ParallelCluster hpc", "pcluster update-cluster"),
        ({}, "no group", f"in a subnet of {A}"),
    ],
)
def test_outside_karpenter_it_names_the_owner_and_the_change(cli, tags, what, fix):
    cluster = untouched(slots=3)
    launch(cluster, 2, "g4dn.xlarge", B, **tags)
    (part,) = savings(cli, cluster)["parts"]
    assert (part["hourly_saving"], part["slots"]) == (2 * G4DN, {POOL: 2})
    assert f"{what}: change the zone from {B} to {A} and the type from g4dn.xlarge to {G5}" in part["what"]
    assert fix in part["fix"]


@pytest.mark.parametrize(
    ("running", "reserved", "saves"),
    [
        ("m5.large", "m5.xlarge", True),
        ("m5.xlarge", "m6a.xlarge", True),
        ("m5.xlarge", "m5.large", False),
        ("m6a.xlarge", "m5.xlarge", False),
        ("m5.xlarge", "c6a.xlarge", False),
        ("m5.large", "m5.8xlarge", False),
        ("m5.xlarge", G5, False),
        ("g6.xlarge", G5, False),
    ],
)
def test_another_type_is_advised_only_if_the_work_loses_nothing(cli, running, reserved, saves):
    cluster = untouched(slots=0)
    cluster.reserve(reserved, A, 1)
    launch(cluster, 1, running, A)
    assert savings(cli, cluster)["hourly_saving"] == saves * cluster.cloud.price(running)


def test_slots_go_to_the_instances_that_save_the_most_together(cli):
    cluster = untouched(slots=0)
    cluster.reserve("m5.xlarge", A, 1)
    cluster.reserve("m6a.xlarge", A, 1)
    launch(cluster, 1, "m5.xlarge", B)  # the dearer one fits either slot
    launch(cluster, 1, "m6a.xlarge", B)
    assert savings(cli, cluster)["hourly_saving"] == round(cluster.bill(), 6)


def test_an_instance_that_a_commitment_pays_for_saves_nothing(cli):
    cluster = untouched(slots=2)
    cluster.reserve(G5, B, 1)
    launch(cluster, 3, G5, B, **{ASG: "render"})
    documents, *at = files_of(cluster)
    regional = exported.ri(1, G5, id="regional", End="2090-01-01T00:00:00Z")
    documents[1]["ReservedInstances"].append(regional)
    (part,) = cli.json("savings", documents, *at)["parts"]
    assert (part["hourly_saving"], part["slots"]) == (1.006, {POOL: 1})
    assert part["fix"].startswith("move 1 of its capacity")


def test_a_node_groups_node_costs_its_pods_evictions(cli):
    own = node("managed", G5, B)
    del own["metadata"]["labels"]["karpenter.sh/nodepool"]
    cluster = untouched(own, pod("a", "managed"), pod("b", "managed"))
    assert parts_of(savings(cli, cluster)) == [("outside_karpenter", 1.006, 2)]


def test_the_table_leads_with_the_figure_and_keeps_to_80_columns(cli):
    lines = cli("savings", *files_of(three_kinds(slots=5))).out.splitlines()
    assert lines[0] == "You could save $2.0580 an hour ($1,502 a month)."
    assert max(len(line) for line in lines if "Fix: " not in line) <= 80


def test_live_it_needs_nothing_deployed(cli, world):
    world.ec2.buy(G5, A, 2)
    world.ec2.launch(G5, B, tags={ASG: "render"})
    assert parts_of(cli.json("savings")) == [("outside_karpenter", 1.006, None)]


def test_a_stale_ledger_is_named_and_ec2_is_counted_instead(cli, world):
    world.clock.advance(-3600)
    world.reserve(2)
    world.ec2.launch(G5, B)
    found = cli.json("savings", "--table", world.ledger._table.name)
    assert found["hourly_saving"] == 1.006
    assert any("the ledger is stale" in line for line in found["warnings"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--time-limit", "0"], "above 0"), (["--min-fill", "2"], "2"), (["--at", "noon"], "ISO")],
)
def test_bad_options_are_refused(cli, flags, cause):
    cli("savings", *files_of(untouched()), *flags).refused(cause)


@pytest.mark.parametrize("tags", ["kept", "stripped"])
def test_a_plan_that_a_relaunch_frees_does_not_pay_again_for_a_node_that_has_moved(cli, tags):
    cluster = untouched(*paid_node("serve"), slots=2)
    launch(cluster, 1, G5, B, **{ASG: "render"})
    documents, *at = files_of(cluster)
    for instance in documents[0]["Reservations"][0]["Instances"] if tags == "stripped" else ():
        instance["Tags"] = []
    rates = exported.rates(exported.rate("0.60", G5), exported.rate("0.40", "g4dn.xlarge"))
    documents += [exported.caller(exported.ANN), exported.plans(exported.plan("0.50")), rates]
    paid = cli.json("bill", documents, *at, "--compute-plans-elsewhere=0")["on_demand_hourly_cost"]
    found = cli.json("savings", documents, *at, "--compute-plans-elsewhere=0")
    assert found["hourly_saving"] == pytest.approx(paid, abs=1e-5)
    assert paid > 0
