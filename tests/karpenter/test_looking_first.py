"""Before anything is installed or opted in, a user can see what would be made and moved."""

import pytest

from harness.standin import exporting
from harness.world import G5, A
from tests.advice.asking import G4DN, POOL, files_of, paid_node, untouched
from tests.karpenter.refilling import Refilling
from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.cli import sync as sync_command
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.moves.settings import Mode

OPT_IN = {"metadata": {"labels": {ENABLED: "true"}}}


def two_paid_nodes():
    return untouched(*paid_node("a"), *paid_node("b"), slots=2)


@pytest.fixture
def dry_run(cli, monkeypatch):
    def run(cluster, *flags):
        monkeypatch.setattr(sync_command, "open_cluster", lambda *_: cluster.api)
        monkeypatch.setattr(sync_command, "_now", cluster.clock)
        files = files_of(cluster, kubectl=False)
        return cli("karpenter", "sync", "--cluster=prod", *files, "--once", *flags, "-o", "json")

    return run


@pytest.mark.parametrize("flag", ["--refill", "--consolidate"])
def test_a_dry_run_shows_the_moves_that_the_install_then_makes(dry_run, flag):
    cluster = two_paid_nodes()
    writes = len(cluster.api.writes)
    shown = dry_run(cluster, "--dry-run", flag, "--opt-in=gpu").json
    assert len(cluster.api.writes) == writes
    assert {change["action"] for change in shown["changes"]} == {"create"}
    assert sorted(name for move in shown["refills"] for name in move["nodes"]) == ["a", "b"]
    assert sum(move["slots"][POOL] for move in shown["refills"]) == 2

    cluster.store.patch("NodePool", "gpu", OPT_IN)
    assert dry_run(cluster, "--dry-run", flag).json["refills"] == shown["refills"]
    cluster.run(600, Refilling(cluster, consolidates=flag == "--consolidate"))
    assert 2 * G4DN - cluster.bill() == sum(move["hourly_saving"] for move in shown["refills"])
    assert len(cluster.evictions) == sum(move["evictions"] for move in shown["refills"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--opt-in=gpu"], "only previews"), (["--dry-run", "--opt-in=gpus"], "no such NodePool")],
)
def test_opt_in_is_only_for_a_dry_run_of_a_nodepool_that_exists(dry_run, flags, cause):
    dry_run(two_paid_nodes(), *flags).refused(cause)


@pytest.mark.parametrize("settings", [{}, {"mode": Mode.OFF}, {"consolidates": True}])
def test_with_nothing_opted_in_sync_changes_nothing_and_says_what_opting_in_would_save(settings):
    cluster = two_paid_nodes()
    cluster.run(60)
    before = exporting.of_kubectl(cluster)
    process = Refilling(cluster, **settings)
    cluster.run(300, process)
    assert exporting.of_kubectl(cluster) == before
    assert process.loop.opting_in.savings == {"gpu": 2 * G4DN}

    cluster.store.patch("NodePool", "gpu", OPT_IN)
    cluster.run(600, process)
    assert process.loop.opting_in.savings == {}


def test_the_estimate_follows_the_slots_and_is_absent_without_a_fresh_ledger():
    cluster = untouched(*paid_node("a"), slots=0)
    process = Refilling(cluster)
    process()
    assert process.loop.opting_in.savings == {"gpu": 0}
    assert not cluster.seen.mirrors["Pod"].copies()
    cluster.reserve(G5, A, 1)
    process()
    assert process.loop.opting_in.savings == {"gpu": G4DN}
    process(UNREAD)
    assert process.loop.opting_in.savings == {}
