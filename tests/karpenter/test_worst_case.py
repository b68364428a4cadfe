"""What it costs when a slot that was offered turns out not to be free, and what a free slot must not hide."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from harness.clusters import apart, node, pod
from harness.objects import GPU, ON_DEMAND, OPT_IN, TAINT, nodepool, original, types
from harness.standin.cloud import Instance
from harness.standin.memory import MemoryCluster
from harness.standin.scenes import budget, cluster_with, general, gpu, syncing
from harness.world import G5, A, B
from tests.karpenter.applying import Watched
from tests.karpenter.company import M5, Company
from tests.karpenter.refilling import G4DN, Refilling, events, fleet, gpu_node, paid_gpus
from zonal_ri.accounting.claims import Claim
from zonal_ri.capacity.rooms import claim_id
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.mover import Mover
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HASH, NODEPOOL
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.ours import GENERATED, POOL
from zonal_ri.kube.state import ClusterState

P5 = "p5.48xlarge"
WHEN_EMPTY = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "30s"}


def team(name, *instance_types):
    allowed = types(*instance_types or (P5, "g4dn.xlarge"))
    return original(name, ON_DEMAND, allowed, labels={"team": name}, disruption=WHEN_EMPTY)


def train(cluster, name, pods=1):
    cluster.deploy(name, pods, 2, "8Gi", gpus=1, nodeSelector={"team": name})


def outsider(cluster, instance_type):
    cluster.cloud.instances["i-outsider"] = Instance(instance_type, A, "on-demand", {})


def caps(cluster):
    generated = [
        each for each in cluster.api.list("NodePool") if each["metadata"]["name"].startswith("zonal-ri-")
    ]
    return sorted(int(each["spec"]["limits"]["cpu"]) for each in generated)


def one_pass(cluster):
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(minutes=1), dry_run=False)
    report = syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    return syncer.survey, "\n".join(report.notes)


# Races


def test_of_two_nodepools_that_race_for_a_slot_one_is_called_off():
    cluster = cluster_with(team("blue"), team("green"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    train(cluster, "green")
    cluster.run(200, sync)
    assert (cluster.bill(), cluster.evictions, cluster.pending()) == (G4DN, [], [])


def test_eight_pods_that_race_for_four_slots_are_not_evicted():
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), team("green", G5, "g4dn.xlarge"))
    cluster.reserve(G5, A, 4)
    sync = syncing(cluster)
    train(cluster, "blue", 4)
    train(cluster, "green", 4)
    cluster.run(200, sync)
    assert (fleet(cluster), cluster.evictions) == ({G5: 4, "g4dn.xlarge": 4}, [])


@pytest.mark.parametrize("alone", ["blue", "green"])
def test_a_lone_job_in_either_nodepool_gets_every_slot(alone):
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), team("green", G5, "g4dn.xlarge"))
    cluster.reserve(G5, A, 8)
    sync = syncing(cluster)
    train(cluster, alone, 8)
    cluster.run(60, sync)
    assert (fleet(cluster), cluster.bill()) == ({G5: 8}, 0)


def test_of_two_clusters_that_race_for_a_slot_one_gives_way():
    first = cluster_with(team("blue"))
    second = cluster_with(team("blue"), beside=first, name="staging")
    first.reserve(P5, A, 1)
    syncs = [syncing(first), syncing(second)]
    train(first, "blue")
    train(second, "blue")
    MemoryCluster.run_together([first, second], 200, lambda: [sync() for sync in syncs])
    assert (first.bill(), first.evictions, second.evictions) == (G4DN, [], [])
    assert fleet(first) + fleet(second) == {P5: 1, "g4dn.xlarge": 1}


def test_a_launch_whose_slot_an_outsider_takes_is_called_off():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    assert cluster.cloud.on_demand() == {(P5, A): 1}
    outsider(cluster, P5)
    cluster.run(120, sync)
    assert (cluster.bill(), cluster.evictions, cluster.pending()) == (G4DN, [], [])


def test_a_launch_is_kept_if_the_original_has_nothing_cheaper():
    cluster = cluster_with(team("blue", P5))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    (launched,) = cluster.api.list("NodeClaim")
    outsider(cluster, P5)
    cluster.run(120, sync)
    assert [claim["metadata"]["uid"] for claim in cluster.api.list("NodeClaim")] == [
        launched["metadata"]["uid"]
    ]


def test_the_slot_goes_to_the_launch_that_has_nothing_cheaper():
    cluster = cluster_with(team("blue"), team("green"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.deploy("green", 1, 2, "8Gi", gpus=8, nodeSelector={"team": "green"})
    cluster.run(200, sync)
    assert (cluster.bill(), cluster.pending()) == (G4DN, [])


def test_a_launch_on_which_a_pod_has_landed_is_kept_and_reported_as_paid_for():
    cluster, _ = a_launch_that_loses_its_slot()
    while not cluster.nodes():
        cluster.run(5)
    cluster.api.patch(
        "Node", cluster.nodes()[0].name, {"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}
    )
    cluster.apply(pod("early", cluster.nodes()[0].name, "1", "1Gi"))
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=False)
    for _ in range(2):
        syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    assert [each.hourly_cost for each in syncer.survey.paid_for()] == [55.04]
    (claim,) = cluster.api.list("NodeClaim")
    assert "Initialized" not in str(claim["status"])
    assert "deletionTimestamp" not in claim["metadata"]


def test_a_dry_run_names_the_launch_and_leaves_it():
    cluster, _ = a_launch_that_loses_its_slot()
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=True)
    report = syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    assert [change.calls_off_a_launch for change in report.changes] == [False, True]
    assert "deletionTimestamp" not in cluster.api.list("NodeClaim")[0]["metadata"]


def test_no_launch_is_called_off_under_a_mistyped_cluster_name():
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), startup_seconds=60)
    cluster.reserve(G5, A, 8)
    cluster.name = "pord"
    sync = syncing(cluster)
    train(cluster, "blue", 8)
    cluster.run(120, sync)
    assert fleet(cluster) == {G5: 8}


def a_launch_that_loses_its_slot():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    outsider(cluster, P5)
    (claim,) = cluster.api.list("NodeClaim")
    return cluster, claim["metadata"]


def is_called_off(cluster):
    one_pass(cluster)
    return "deletionTimestamp" in cluster.api.list("NodeClaim")[0]["metadata"]


@pytest.mark.parametrize(
    ("metadata", "called_off"),
    [
        ({}, True),
        ({"ownerReferences": None}, False),  # made by hand, so nothing would make another
        ({"labels": {"karpenter.sh/capacity-type": "reserved"}}, False),
        ({"annotations": {marks.LAUNCHED: "true"}}, False),
    ],
)
def test_only_karpenters_own_paid_launches_are_called_off(metadata, called_off):
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.api.patch("NodeClaim", claim["name"], {"metadata": metadata})
    assert is_called_off(cluster) == called_off


@pytest.mark.parametrize(
    ("taints", "gpus", "called_off"),
    [
        ([], 8, False),
        ([], 0, True),
        ([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}], 8, True),
    ],
)
def test_a_launch_is_kept_once_a_pod_could_land_at_any_moment(taints, gpus, called_off):
    cluster, _ = a_launch_that_loses_its_slot()
    while not cluster.nodes():
        cluster.run(5)
    starting = cluster.api.patch("Node", cluster.nodes()[0].name, {"spec": {"taints": [TAINT, *taints]}})
    starting["status"]["allocatable"][GPU] = str(gpus)
    cluster.api.update_status(starting)
    assert cluster.pending()
    assert is_called_off(cluster) == called_off


def test_a_launch_is_kept_if_its_cap_cannot_be_lowered():
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.api.patch("NodePool", claim["labels"][NODEPOOL], {"metadata": {"labels": {GENERATED: None}}})
    assert not is_called_off(cluster)


@pytest.mark.parametrize("pool_id", ["", "odd", "any-zone/"])
def test_an_edited_pool_annotation_stops_nothing(pool_id):
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.cloud.reservations.clear()
    cluster.api.patch("NodePool", claim["labels"][NODEPOOL], {"metadata": {"annotations": {POOL: pool_id}}})
    assert (list(one_pass(cluster)[0].paid_for()), caps(cluster)) == ([], [0])


def test_a_node_that_cannot_be_drained_keeps_its_slot():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    cluster.deploy("job", 1, 2, "8Gi", gpus=1, annotations={DO_NOT_DISRUPT: "true"})
    cluster.run(60, sync)
    cluster.api.delete(cluster.api.list("NodeClaim")[0])
    cluster.run(420, sync)
    train(cluster, "blue")
    cluster.run(120, sync)
    paid_for = [each.hourly_cost for each in one_pass(cluster)[0].paid_for()]
    assert (caps(cluster), sum(paid_for)) == ([0], cluster.cloud.paid()[P5, A] * 55.04)


# The end of an RI


def test_a_node_in_a_slot_that_is_ending_can_still_drift():
    cluster = cluster_with(gpu(disruption=budget("1")))
    cluster.reserve(G5, A, 1, timedelta(minutes=63))
    sync = syncing(cluster)
    cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    cluster.run(300, sync)
    edit_the_template(cluster)
    cluster.run(120, sync)
    assert [each.labels.get("image") for each in cluster.nodes()] == ["new"]


@pytest.mark.parametrize(
    ("disruption", "slot", "hours_left", "is_open"),
    [
        (budget("1"), "m5.8xlarge", 8, True),
        (budget("1"), "m5.8xlarge", 7, False),
        (WHEN_EMPTY, "m5.8xlarge", 25, True),
        (WHEN_EMPTY, "m5.8xlarge", 23, False),
        (budget("1"), "m5.large", 1.1, True),
        (budget("1"), "m5.large", 0.9, False),
        (WHEN_EMPTY, "c7a.medium", 0.1, True),  # nothing is cheaper, so nothing can be stranded
    ],
)
def test_launches_stop_sooner_the_more_that_stranded_work_would_cost(disruption, slot, hours_left, is_open):
    cluster = cluster_with(general(disruption=disruption))
    cluster.reserve(slot, A, 1, timedelta(hours=hours_left))
    _, notes = one_pass(cluster)
    assert (caps(cluster) != [0], "could be stranded" not in notes) == (is_open, is_open)


def test_only_the_slots_that_end_are_closed_and_running_nodes_stay():
    cluster = cluster_with(gpu(disruption=budget("1")))
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, A, 3, timedelta(minutes=65))
    sync = syncing(cluster)
    cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    cluster.run(600, sync)
    assert caps(cluster) == [8]
    assert (fleet(cluster), cluster.evictions) == ({G5: 1}, [])


def test_a_regional_ri_that_is_about_to_end_takes_no_more_launches():
    cluster = cluster_with(general())
    end = cluster.clock() + timedelta(minutes=70)
    company = Company(cluster, lambda b: b.ri(2, "m5.large").ri(4, "m5.large", end=end))
    company.sync()
    assert company.caps() == {M5: "12"}
    cluster.run(900, company.sync)
    assert company.caps() == {M5: "4"}


def test_work_that_outlives_its_ri_is_reported_in_dollars():
    cluster = cluster_with(general(disruption=budget("1")))
    cluster.reserve("m5.8xlarge", A, 1)
    sync = syncing(cluster)
    cluster.deploy("db", 1, "500m", "1Gi", annotations={DO_NOT_DISRUPT: "true"})
    cluster.run(90, sync)
    assert list(one_pass(cluster)[0].paid_for()) == []
    cluster.cloud.reservations[0] = cluster.cloud.reservations[0]._replace(end=cluster.clock())
    cluster.run(120, sync)
    (paid,) = one_pass(cluster)[0].paid_for()
    assert (paid.hourly_cost, paid.overhang) == (cluster.bill(), False) == (1.536, False)


# An original's limits and budgets


def test_our_nodepools_together_keep_within_the_originals_limit():
    cluster = cluster_with(gpu(limits={GPU: 2}))
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, B, 2)
    _, notes = one_pass(cluster)
    assert caps(cluster) == [0, 8]
    assert "it can still launch up to that limit itself" in notes
    cluster.deploy("train", 10, 2, "8Gi", gpus=1)
    cluster.run(200, syncing(cluster))
    assert (fleet(cluster), cluster.evictions) == ({G5: 2, "g4dn.xlarge": 2}, [])


def test_the_originals_own_nodes_leave_ours_less():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=4, original=gpu(limits={GPU: 3}))
    one_pass(cluster)
    assert caps(cluster) == [4]


def test_refill_moves_nodes_of_an_original_that_is_at_its_limit():
    full = gpu(limits={GPU: 2}, disruption=budget("1"))
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=4, original=full)
    cluster.run(400, Refilling(cluster))
    assert (fleet(cluster), len(cluster.evictions), caps(cluster)) == ({G5: 2}, 2, [8])


def test_no_room_is_made_under_a_limit_that_a_pending_pod_is_waiting_for():
    cluster = paid_gpus(gpu_node("a"), slots=4, original=gpu(limits={GPU: 1}, disruption=budget("1")))
    cluster.deploy("more", 3, 2, "8Gi", gpus=1)
    cluster.run(5)
    cluster.run(300, Refilling(cluster))
    assert fleet(cluster) == {"g4dn.xlarge": 1}


def test_a_cap_that_was_raised_for_a_move_that_fails_falls_again(monkeypatch):
    monkeypatch.setattr(Mover, "drift", lambda *_: False)
    cluster = paid_gpus(gpu_node("a"), slots=4, original=gpu(limits={GPU: 1}, disruption=budget("1")))
    refill = Refilling(cluster)
    seen = []
    for _ in range(60):
        cluster.run(5, refill)
        seen += caps(cluster)
    assert (max(seen), set(seen[10:])) == (4, {0})


def most_at_once(cluster, seconds, each):
    most = 0
    for _ in range(seconds // cluster.tick):
        cluster.run(cluster.tick, each)
        most = max(most, sum(each.disrupted for each in cluster.nodes()))
    return most


def spread_over_three_nodepools(disruption):
    cluster = cluster_with(gpu(disruption=disruption), startup_seconds=10)
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, B, 2)
    sync = syncing(cluster)
    cluster.deploy("train", 6, 2, "8Gi", gpus=1)
    cluster.run(60, sync)
    assert len({each.labels[NODEPOOL] for each in cluster.nodes()}) == 3
    return cluster, sync


def edit_the_template(cluster):
    cluster.api.patch("NodePool", "gpu", {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}})


@pytest.mark.parametrize(("nodes", "most"), [("1", 1), ("10%", 1), ("3", 3), ("50%", 3)])
def test_an_edited_template_drifts_every_node_within_the_one_budget(nodes, most):
    cluster, sync = spread_over_three_nodepools(budget(nodes))
    edit_the_template(cluster)
    assert most_at_once(cluster, 700, sync) == most
    assert Counter(each.labels.get("image") for each in cluster.nodes()) == {"new": 6}


def test_nodes_that_drifted_during_a_freeze_keep_to_the_budget_when_it_ends():
    cluster, sync = spread_over_three_nodepools(budget("1") | {"budgets": [{"nodes": "1"}, {"nodes": "0"}]})
    edit_the_template(cluster)
    assert most_at_once(cluster, 200, sync) == 0
    cluster.api.patch("NodePool", "gpu", {"spec": {"disruption": budget("1")}})
    assert most_at_once(cluster, 100, sync) == 1


def test_a_node_that_is_not_ready_takes_no_more_of_the_budget_than_it_would_without_us():
    cluster, sync = spread_over_three_nodepools(budget("2"))
    broken, neighbour = [each for each in cluster.nodes() if "-1a-" in each.labels[NODEPOOL]]
    cluster.api.update_status(
        broken.manifest | {"status": broken.status | {"conditions": [{"type": "Ready", "status": "False"}]}}
    )
    cluster.api.patch(
        "NodeClaim",
        neighbour.manifest["metadata"]["ownerReferences"][0]["name"],
        {"metadata": {"annotations": {HASH: "x"}}},
    )
    cluster.run(120, sync)
    assert [each.node for each in cluster.evictions] == [neighbour.name]


@pytest.mark.parametrize("stuck_in", ["gpu", "zonal-ri-"])
def test_a_node_that_cannot_drift_does_not_hold_up_the_other_nodepools(stuck_in):
    cluster, sync = spread_over_three_nodepools(budget("1"))
    stuck = next(each for each in cluster.nodes() if each.labels[NODEPOOL].startswith(stuck_in))
    cluster.api.patch("Node", stuck.name, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    edit_the_template(cluster)
    assert most_at_once(cluster, 1000, sync) == 1
    assert [each.name for each in cluster.nodes() if "image" not in each.labels] == [stuck.name]


# What a free slot must not hide


def shrunk_beside_a_large_slot(**pod_fields):
    manifests = [node("big", "c6a.4xlarge", A), pod("small", "big", "250m", "256Mi", **pod_fields)]
    cluster = cluster_with(general(disruption=budget("1")), startup_seconds=10)
    cluster.reserve("m5.8xlarge", A, 1)
    syncing(cluster)
    cluster.apply(*manifests)
    return cluster


@pytest.mark.parametrize("mode", [Mode.ON, Mode.OFF])
def test_a_job_on_a_large_paid_node_gets_karpenters_cheaper_replacement(mode):
    cluster = shrunk_beside_a_large_slot(owner="Job")
    cluster.run(200, Refilling(cluster, mode=mode))
    assert (cluster.bill(), caps(cluster)) == (0.05132, [32])


@pytest.mark.parametrize(("mode", "bill"), [(Mode.ON, 0), (Mode.OFF, 0.05132), (Mode.DRY_RUN, 0.612)])
def test_so_does_any_pod_that_refill_will_not_move(mode, bill):
    cluster = shrunk_beside_a_large_slot()
    cluster.run(200, Refilling(cluster, mode=mode))
    assert (cluster.bill(), len(cluster.evictions)) == (bill, mode is not Mode.DRY_RUN)


def test_so_does_a_pod_that_refill_could_move_but_for_a_freeze_on_drift():
    cluster = shrunk_beside_a_large_slot()
    cluster.api.patch("NodePool", "default", {"spec": {"disruption": budget("0", reasons=["Drifted"])}})
    cluster.run(200, Refilling(cluster))
    assert cluster.bill() == 0.05132


@pytest.mark.parametrize(("failure", "pauses"), [(None, False), ("access is denied", True)])
def test_no_cap_is_closed_until_the_first_reading_of_the_commitments_has_ended(failure, pauses):
    cluster = shrunk_beside_a_large_slot()
    cluster.run(15)
    loop = Refilling(cluster).loop
    loop.step(cluster.catalog, cluster.snapshot(), KnownCommitments(expired=True, failure=failure))
    assert bool(loop.requests.paused) == pauses


def test_no_pause_delays_a_refill_that_waits_for_its_slot_to_settle():
    cluster = shrunk_beside_a_large_slot(affinity=apart())
    cluster.apply(node("other", "c6a.4xlarge", A), pod("job", "other", owner="Job", affinity=apart()))
    cluster.karpenter.leave_underutilized_nodes()
    refill = Refilling(cluster, settling_time=timedelta(seconds=30))
    for _ in range(8):
        cluster.run(5, refill)
        assert not refill.loop.requests.paused
    assert refill.loop.record.announcer.counts["started"] == 1


def test_no_cap_is_closed_for_a_node_that_karpenter_would_leave():
    cluster = shrunk_beside_a_large_slot(annotations={DO_NOT_DISRUPT: "true"})
    refill = Refilling(cluster, mode=Mode.OFF)
    for _ in range(20):
        cluster.run(5, refill)
        assert caps(cluster) == [32]


def test_caps_stay_open_for_a_running_apply_and_close_again_if_it_was_killed():
    cluster = shrunk_beside_a_large_slot()
    cluster.apply(node("other", "c7a.medium", A), pod("filler", "other", "800m", "256Mi"))
    cluster.karpenter.leave_underutilized_nodes()
    refill = Refilling(cluster, mode=Mode.OFF)

    def with_no_right_to_undo(*_):
        raise KubernetesError("cannot create the Lease: forbidden", 403)

    state = ClusterState(Watched(cluster.api, with_no_right_to_undo))
    refill.loop = MoveLoop(state, cluster.clock, MoveSettings(mode=Mode.OFF), stopwatch=cluster.stopwatch)
    cluster.run(30, refill)
    assert caps(cluster) == [0]

    (other,) = (each for each in cluster.api.list("NodeClaim") if each["status"]["nodeName"] == "other")
    marks.change(cluster.api, "NodeClaim", other["metadata"]["name"], marks.held)
    cluster.run(10, refill)
    cluster.tick = 20

    def seen_for(minutes):
        seen = set()
        for _ in range(3 * minutes):
            cluster.run(20, refill)
            seen.update(caps(cluster))
        return seen

    assert seen_for(14) == {32}
    assert seen_for(7) == {0, 32}


def test_a_pause_that_karpenter_does_not_use_is_repeated_less_and_less():
    cluster = shrunk_beside_a_large_slot(owner="Job")
    cluster.karpenter.leave_underutilized_nodes()
    cluster.tick = 20
    refill = Refilling(cluster, mode=Mode.OFF)
    closed = 0
    for _ in range(180):
        cluster.run(20, refill)
        closed += 20 * (caps(cluster) == [0])
    assert 120 <= closed <= 4 * 60


# Refill


def test_new_replicas_are_not_taken_for_a_pod_that_was_just_moved():
    cluster = cluster_with(gpu(disruption=budget("100%")), startup_seconds=10)
    cluster.deploy("serve", 1, 2, "8Gi", gpus=1)
    cluster.run(60)
    cluster.reserve(G5, A, 1)
    refill = Refilling(cluster)
    cluster.run(120, refill)
    cluster.scale("serve", 3)
    cluster.run(90, refill)
    assert fleet(cluster) == {G5: 1, "g4dn.xlarge": 2}
    cluster.reserve(G5, A, 2)
    cluster.run(240, refill)
    assert (fleet(cluster), len(cluster.evictions)) == ({G5: 3}, 3)


def test_a_slot_that_our_own_claim_hid_is_filled_as_soon_as_that_is_released():
    cluster = paid_gpus(gpu_node("old"))
    snapshot = cluster.snapshot()
    (pool,) = snapshot.offerings
    ours = Claim(pool.pool_id, claim_id(cluster.name, "launched"), "token")
    claimed = replace(snapshot, offerings=(replace(pool, claimed=1, available=0),), claims=(ours,))
    syncing(cluster)
    cluster.run(10)
    settings = MoveSettings(cluster=cluster.name, settling_time=timedelta(0))
    loop = MoveLoop(cluster.seen, cluster.clock, settings, stopwatch=cluster.stopwatch)
    loop.step(cluster.catalog, claimed)
    assert events(cluster) == []
    loop.step(cluster.catalog, snapshot)
    assert events(cluster) == ["RefillStarted"]


def test_refill_undoes_an_apply_once_that_has_lost_its_lease():
    cluster = paid_gpus(gpu_node("old"))
    refill = Refilling(cluster)
    Lease(cluster.api, MOVES, cluster.stopwatch).contend()
    marks.change(cluster.api, "Node", "old", marks.closed)
    cluster.run(5, refill)
    assert refill.loop.outlook.notes[0].startswith("refill waits: consolidate --apply is running")
    assert marks.is_marked(cluster.api.get("Node", "old"))
    cluster.run(240, refill)
    assert (fleet(cluster), cluster.bill()) == ({G5: 1}, 0)


@pytest.mark.parametrize(("spare_vcpus", "bill", "evictions"), [(16, 0, 1), (12, 0.192, 1), (6, 0.612, 0)])
def test_a_node_may_overhang_an_allowance_that_covers_most_of_it(spare_vcpus, bill, evictions):
    wide = nodepool("default", ON_DEMAND, metadata=OPT_IN, disruption=budget("1"))
    cluster = cluster_with(wide, node("n", "c6a.4xlarge", B), pod("p", "n", "10", "8Gi"), startup_seconds=10)
    company = Company(cluster, lambda b: b.ri(spare_vcpus // 2, "m5.large"))
    cluster.run(700, company.refill)
    assert (company.bill(), len(cluster.evictions)) == (pytest.approx(bill), evictions)
    assert company.caps() == {M5: str(spare_vcpus)}
