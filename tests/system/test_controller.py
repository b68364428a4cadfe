"""`karpenter sync` as a controller, on a real kube-apiserver."""

import json
from datetime import timedelta
from itertools import chain, repeat
from threading import Event

import pytest

from harness.objects import catalog, need, original
from harness.processes.replicas import replica
from harness.processes.tools import eventually
from harness.world import G5, ROOT, A
from tests.karpenter.rendering import by_affinity
from tests.system.generated import OURS, add_nodes, state
from zonal_ri import UnavailableError
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.client import Kube
from zonal_ri.kube.lease import SYNC, Lease
from zonal_ri.kube.state import ClusterState
from zonal_ri.scheduling import Catalog

pytestmark = pytest.mark.system

WRITES = ("POST", "PUT", "DELETE")


@pytest.fixture
def start(kube, world, cli, tmp_path):
    return lambda *more: replica(tmp_path, kube.ours, "-f", cli.save(catalog()), *more)


@pytest.fixture
def one_pass(kube, world, cli):
    state = ClusterState(Kube(kube.ours))
    syncer = Syncer(state, world.clock, timedelta(seconds=30), dry_run=False)
    loaded = Catalog.from_files(cli.save(catalog()))

    def sync(ledger=world.ledger.snapshot):
        return syncer.sync("prod", loaded, ledger, overlays=False)

    sync.state = state
    return sync


@pytest.fixture
def restore_rbac(kube):
    yield
    kube.kubectl("apply", "-k", ROOT / "infra/kubernetes")


def launch_an_outsider(world):
    world.ec2.launch(G5, A)
    world.deliver()


def test_it_is_not_ready_until_it_can_read_the_cluster_and_then_follows_the_ledger(
    kube, world, start, restore_rbac
):
    kube.apply(original())
    world.reserve(2)
    kube.kubectl("delete", "clusterrolebinding/zonal-ri")
    with start() as sync:
        eventually(lambda: "forbidden" in sync.log)
        assert (sync.status("/healthz"), sync.status("/readyz")) == (200, 503)
        assert sync.samples("sync_last_success_timestamp_seconds") == {(): 0}
        kube.kubectl("apply", "-k", ROOT / "infra/kubernetes")
        eventually(lambda: state(kube) == (["8"], 0))
        launch_an_outsider(world)
        eventually(lambda: state(kube) == (["4"], 0))
        eventually(lambda: sync.status("/readyz") == 200, seconds=20)
        assert list(sync.samples("pool_used").values()) == [1]
        sync.process.terminate()
        assert sync.process.wait(30) == 0


def test_one_of_two_replicas_leads_and_the_other_takes_over_when_it_is_killed(kube, world, start):
    kube.apply(original())
    world.reserve(3)
    with start("--overlays") as first:
        eventually(lambda: state(kube) == (["12"], 1))
        with start() as second:
            eventually(lambda: "standing by" in second.log)
            launch_an_outsider(world)
            eventually(lambda: state(kube) == (["8"], 1))
            writes = kube.requests(*WRITES)
            first.wait_for_passes(2)
            assert kube.requests(*WRITES) == writes
            assert (first.leads, second.leads, second.status("/readyz")) == (True, False, 200)

            first.process.kill()
            launch_an_outsider(world)
            eventually(lambda: state(kube) == (["4"], 0))
            assert second.leads
            second.process.terminate()
            assert second.process.wait(30) == 0
    (lease,) = kube.get("leases", "--namespace=kube-system", "--field-selector=metadata.name=zonal-ri-sync")
    assert ("holderIdentity" in lease["spec"], lease["spec"]["leaseTransitions"]) == (False, 1)


def test_a_leader_that_cannot_renew_stops_before_another_can_start(kube):
    now = [0]
    first, second = (Lease(Kube(kube.ours), SYNC, lambda: now[0]) for _ in range(2))
    first.contend()
    leaders = []
    for now[0] in (0, 9, 10, 14, 15):
        second.contend()
        leaders.append((first.held, second.held))
    assert leaders == [(True, False), (True, False), (False, False), (False, False), (False, True)]
    first.contend()
    assert (first.held, first.holder) == (False, second.identity)
    second.release()
    first.contend()
    assert (first.held, second.held) == (True, False)


def test_odd_objects_and_a_lost_label_are_reported_and_spoil_only_themselves(kube, world, start):
    kube.apply(original("a"), original("b"), original("c"))
    world.reserve(3)
    with start() as sync:
        eventually(lambda: state(kube) == (["12"] * 3, 0))
        _, _, of_c = (nodepool["metadata"]["name"] for nodepool in kube.get("nodepools", OURS))
        kube.apply(by_affinity(need("example.com/cuda", "Lt", "11.8")))
        kube.kubectl("annotate", "nodepool/a", "zonal-ri/allow-accelerated=ture")
        kube.kubectl("label", "nodepool", of_c, "zonal-ri/generated-")
        launch_an_outsider(world)
        eventually(lambda: state(kube) == (["0", "8"], 0))
        eventually(lambda: sync.samples("sync_conflict") == {(of_c,): 1})
        assert sync.samples("sync_unreadable_object") == {("DaemonSet", "agent"): 1, ("NodePool", "a"): 1}
        assert "has lost its label" in sync.log

        kube.kubectl("label", "nodepool", of_c, "zonal-ri/generated=true")
        kube.kubectl("annotate", "nodepool/a", "zonal-ri/allow-accelerated-")
        eventually(lambda: state(kube) == (["8"] * 3, 0) and not sync.samples("sync_conflict"))


def test_a_failed_read_writes_nothing_while_the_last_count_is_valid(kube, world, one_pass):
    def outage():
        raise UnavailableError("timed out")

    kube.apply(original())
    world.reserve(2)
    one_pass()
    world.clock.advance(299)
    report = one_pass(outage)
    assert (report.changes, report.errors) == ([], ["the ledger was not read: timed out"])
    world.clock.advance(1)
    assert [change.cpu for change in one_pass(outage).changes] == ["0"]


def test_a_renewed_token_file_is_read_again(kube, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired\n")
    client = Kube(kube.kubeconfig("renewed", token))
    token.write_text(f"{kube.our_token}\n")
    kube.apply(original())
    assert [nodepool["metadata"]["name"] for nodepool in client.list("NodePool")] == ["gpu"]


def test_a_quiet_pass_lists_nothing_even_while_nodepools_retire(kube, world, start):
    kube.apply(original())
    world.reserve(1)
    with start("--wait=0s") as sync:
        eventually(lambda: state(kube) == (["4"], 0))
        add_nodes(kube, world, "busy")
        kube.kubectl("label", "nodepool/gpu", "zonal-ri/enabled-")
        eventually(lambda: state(kube) == (["0"], 0))
        requests = kube.requests("LIST", *WRITES)
        sync.wait_for_passes(3)
        assert kube.requests("LIST", *WRITES) == requests
        kube.kubectl("delete", "nodeclaim/busy")
        eventually(lambda: state(kube) == ([], 0))
        assert "error" not in sync.log


def test_a_stop_ends_a_pass_between_two_writes(kube, world, cli):
    kube.apply(*(original(name) for name in "abc"))
    world.reserve(1)
    answers = chain([True], repeat(False))
    syncer = Syncer(
        ClusterState(Kube(kube.ours)), world.clock, timedelta(0), dry_run=False, may_write=answers.__next__
    )
    syncer.sync("prod", Catalog.from_files(cli.save(catalog())), world.ledger.snapshot, overlays=False)
    assert state(kube) == (["4"], 0)


def test_a_watched_write_is_not_made_twice(kube, world, one_pass):
    stop = Event()
    kube.apply(original())
    world.reserve(5)
    one_pass.state.watch(stop)
    for _ in range(5):
        launch_an_outsider(world)
        first, second = one_pass(), one_pass()
        assert (len(first.changes), second.changes, first.errors + second.errors) == (1, [], [])
    stop.set()


def without(kube, unwanted):
    """Takes from sync's ClusterRole each verb of a rule for which `unwanted(rule, verb)` holds."""
    (role,) = kube.get("clusterroles", "--field-selector=metadata.name=zonal-ri")
    for rule in role["rules"]:
        rule["verbs"] = [verb for verb in rule["verbs"] if not unwanted(rule, verb)]
    role["rules"] = [rule for rule in role["rules"] if rule["verbs"]]
    kube.kubectl("replace", "-f-", stdin=json.dumps(role))


def test_without_the_right_to_the_lease_neither_replica_writes(kube, world, start, restore_rbac):
    kube.apply(original())
    world.reserve(3)
    without(kube, lambda rule, verb: rule["resources"] == ["leases"])
    with start() as first, start() as second:
        for sync in (first, second):
            eventually(lambda sync=sync: 'cannot get resource "leases"' in sync.log)
            assert (sync.leads, sync.status("/healthz"), sync.status("/readyz")) == (False, 200, 503)
            assert sync.samples("sync_missing_right") == {("lease",): 1, ("watch",): 0}
        assert state(kube) == ([], 0)

        kube.kubectl("apply", "-k", ROOT / "infra/kubernetes")
        eventually(lambda: state(kube) == (["12"], 0))
        eventually(lambda: first.status("/readyz") == second.status("/readyz") == 200)
        assert first.leads != second.leads


def test_without_the_right_to_watch_it_is_not_ready_and_says_why(kube, world, start, restore_rbac):
    kube.apply(original())
    world.reserve(3)
    without(kube, lambda rule, verb: (rule["resources"], verb) == (["daemonsets"], "watch"))
    with start() as sync:
        eventually(lambda: "error: this replica lacks the right to list and watch DaemonSet." in sync.log)
        assert sync.status("/readyz") == 503
        assert sync.samples("sync_missing_right") == {("lease",): 0, ("watch",): 1}
        assert state(kube) == (["12"], 0)
