"""Moves that nobody reads spare whatever would lose its work, or not come back, and keep within bounds."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from harness.clusters import mounts, node, pod, volume
from harness.objects import ON_DEMAND, OPT_IN, catalog, need, nodepool, overlay, types
from harness.standin.memory import PRICES
from harness.standin.scenes import cluster_with, general
from harness.world import A, B
from tests.consolidation.evictions import HARMLESS, LOSES_WORK, NEVER_EVICTED, becoming
from tests.consolidation.scenes import ARM, C5A, EFA, requiring
from tests.karpenter.applying import RIS, apply, evicted, idle_slot, once_at, pod_of
from tests.karpenter.refilling import Refilling, gpu_node, marked, paid_gpus
from zonal_ri.accounting.times import iso
from zonal_ri.cli import consolidate
from zonal_ri.consolidation import Settings
from zonal_ri.inputs.documents import exports
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import NODEPOOL, ZONE
from zonal_ri.scheduling import Catalog

pytestmark = pytest.mark.usefixtures("only_we_consolidate")

SPARED = {name: change for name, (change, _) in (LOSES_WORK | NEVER_EVICTED).items()}


def changed_node(name, change):
    paid, on_it = gpu_node(name)
    return [paid, becoming(on_it, change)]


@pytest.mark.parametrize("name", SPARED)
def test_refill_spares_a_pod_and_moves_the_one_beside_it(name):
    cluster = paid_gpus(changed_node("a", SPARED[name]), gpu_node("b"), slots=2)
    refill = Refilling(cluster)
    refill()
    assert ([each.node for each in refill.loop.outlook.possible], marked(cluster)) == (["b"], ["b"])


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


@pytest.fixture
def apply_yes(cli, monkeypatch):
    """Runs `consolidate --apply --yes`, with one free m5.xlarge slot, and returns its plan."""

    def run(cluster, *, on_sleep=lambda: None, ris=RIS):
        def sleep(seconds):
            on_sleep()
            cluster.run(10 * seconds)

        monkeypatch.setattr(consolidate, "open_cluster", lambda *_: cluster.api)
        monkeypatch.setattr(time, "sleep", sleep)
        prices = catalog({name: PRICES[name] for name in ("c6a.large", "m5.xlarge")})
        return cli("consolidate", "--apply", "--yes", "-o", "json", ris, prices).json

    return run


@pytest.mark.parametrize("name", ["restartPolicy OnFailure", "LeaderWorkerSet", "Ray by owner"])
def test_apply_with_yes_spares_a_pod_and_moves_the_one_beside_it(apply_yes, name):
    cluster = idle_slot()
    cluster.api.patch("Pod", pod_of(cluster, "a").name, SPARED[name])
    plan = apply_yes(cluster)
    assert (evicted(cluster), len(plan["pinned"])) == (["b/0"], 1)


def test_apply_with_yes_spares_a_pod_that_joins_a_group_during_the_launch(apply_yes):
    cluster = idle_slot()
    name = pod_of(cluster, "a").name
    apply_yes(cluster, on_sleep=lambda: cluster.api.patch("Pod", name, SPARED["Kueue"]))
    assert "a/0" not in evicted(cluster)


def test_apply_with_yes_looks_at_each_pod_again_just_before_it_evicts_it():
    cluster = idle_slot()

    def label_the_other(_, name, __):
        (other,) = (pod.name for pod in cluster.pods() if pod.name != name)
        cluster.api.patch("Pod", other, SPARED["Kueue"])

    apply(cluster, before=once_at("evict", label_the_other), settings=Settings(unattended=True))
    assert len(evicted(cluster)) == 1


def test_apply_fills_no_slot_whose_ri_is_in_its_last_hour(apply_yes):
    (ri,) = RIS["ReservedInstances"]
    ending = RIS | {"ReservedInstances": [ri | {"End": iso(datetime.now(UTC) + timedelta(minutes=20))}]}
    cluster = idle_slot()
    assert (apply_yes(cluster, ris=ending)["moves"], cluster.evictions) == ([], [])


def test_apply_waits_for_consolidate_after_and_is_not_held_by_its_own_evictions():
    cluster = idle_slot(pool=general(disruption={"consolidateAfter": "10m", "budgets": [{"nodes": "1"}]}))
    assert apply(cluster).moves_made == 0
    cluster.run(600)
    assert (apply(cluster).moves_made, cluster.bill()) == (2, 0)


def refills(cluster):
    cluster.run(15)
    refill = Refilling(cluster)
    refill()
    assert bool(refill.loop.outlook.possible) == bool(marked(cluster))
    return refill.loop.outlook


@pytest.mark.parametrize(("shunned", "moves"), [("ci", False), ("batch", True)])
def test_refill_sends_no_pod_to_a_copy_of_a_nodepool_that_it_shuns(shunned, moves):
    apps = nodepool("apps", ON_DEMAND, types("c6a.large"), metadata=OPT_IN)
    shunning = pod("web", "paid", **requiring(need(NODEPOOL, "NotIn", shunned)))
    cluster = cluster_with(apps, general("ci"), node("paid", "c6a.large", nodepool="apps"), shunning)
    cluster.reserve("m5.xlarge", A, 1)
    outlook = refills(cluster)
    assert bool(outlook.possible) == moves
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=False)
    report = syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    assert any("pod default/web shuns it by name" in note for note in report.notes) != moves
    assert bool(report.remaining) != moves


@pytest.mark.parametrize(("other", "moves"), [("arm", False), ("graviton", True)])
def test_refill_changes_a_pods_architecture_only_where_karpenter_alone_would(other, moves):
    own = nodepool("default", ON_DEMAND, types(C5A), metadata=OPT_IN)
    arm = nodepool(other, ON_DEMAND, types(ARM), metadata=OPT_IN)
    prices = Catalog.from_exports(exports.of(catalog({C5A: 0.154, ARM: 0.077})))
    cluster = cluster_with(own, arm, node("paid", C5A), pod("web", "paid"), catalog=prices)
    cluster.reserve(ARM, A, 1)
    assert bool(refills(cluster).possible) == moves


@pytest.mark.parametrize(("zone", "moves"), [(B, False), (A, True)])
def test_refill_keeps_pods_that_use_efa_in_their_zone(zone, moves):
    objects = [nodepool("default", ON_DEMAND, types("g6.8xlarge", "g5.8xlarge"), metadata=OPT_IN)]
    for name in "ab":
        objects += [node(name, "g6.8xlarge"), pod(name, name, more=EFA)]
    prices = Catalog.from_exports(exports.of(catalog({"g6.8xlarge": 2.0144, "g5.8xlarge": 2.448})))
    cluster = cluster_with(*objects, catalog=prices)
    cluster.reserve("g5.8xlarge", zone, 1)
    assert bool(refills(cluster).possible) == moves


@pytest.mark.parametrize(("licence", "moves"), [("+0.01", True), ("+1", False)])
def test_refill_does_not_split_a_node_if_an_overlay_makes_that_dearer(licence, moves):
    web = [pod(f"web-{n}", "paid", "500m", "500Mi") for n in range(20)]
    fee = overlay("licence", ON_DEMAND, priceAdjustment=licence)
    cluster = cluster_with(general(), fee, node("paid", "c6a.8xlarge"), *web)
    cluster.reserve("m5.xlarge", A, 3)
    assert bool(refills(cluster).possible) == moves


@pytest.mark.parametrize("read", [True, False])
def test_refill_spares_a_pod_whose_volume_was_not_read(read):
    volumes = [each | {"apiVersion": "v1"} for each in volume("data", {ZONE: A})] if read else []
    assert bool(refills(paid_gpus(gpu_node("a", **mounts("data")), volumes)).possible) == read
