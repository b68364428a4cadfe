from dataclasses import replace
from itertools import count

import pytest

from harness.clusters import apart, container, node, pod, pod_budget, pod_rule, spreading
from harness.objects import GPU, PRICES, TAINT, catalog, daemonset, need, node_class, nodepool, types
from harness.world import G5, START, A, B
from tests.consolidation.scenes import C5A, CLAIM, HANDS_OFF, M6A, default, mergeable, port, started, summary
from zonal_ri.consolidation import Cluster, Settings, consolidate
from zonal_ri.consolidation.checker import Checker, UnsafePlanError
from zonal_ri.kube.labels import HOSTNAME, ZONE
from zonal_ri.launches.model import LaunchModel
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog


@pytest.fixture
def plan(world, cli):
    return lambda *given, prices=None: cli.json("consolidate", world.exports(), prices or catalog(), *given)


def test_two_memory_heavy_nodes_become_one(plan, cli):
    result = plan(mergeable(), default())
    assert summary(result) == [(["A", "B"], [M6A], 0.1352)]
    assert result["moves"][0]["pods"] == {"default/a": "new-1", "default/b": "new-1"}
    assert [result[k] for k in ("hourly_cost_before", "hourly_cost_after", "lower_bound")] == [
        0.462,
        0.3268,
        0.3268,
    ]
    assert (result["evictions"], result["moves"][0]["exceeds_budget"]) == (2, False)
    assert result["use_after"]["cpu"] == round(6800 / 7840, 4)
    shown = cli("consolidate", catalog(), mergeable(), default()).out
    assert all(
        words in shown for words in ("$99 a month", "kube-scheduler may choose another", "2 evictions")
    )


def reserve(world, instance_type, slots, running):
    world.ec2.buy(instance_type, A, slots)
    for _ in range(running):
        world.ec2.launch(instance_type, A)


def test_nodes_that_ris_cover_cost_nothing(world, plan):
    reserve(world, C5A, 3, 3)
    result = plan(mergeable(), default())
    assert (result["moves"], result["hourly_cost_before"]) == ([], 0)
    for _ in range(2):  # instances outside the cluster take their slots first
        world.ec2.launch(C5A, A)
    assert summary(plan(mergeable(), default())) == [(["A", "B"], [M6A], 0.1352)]


def gpu_cluster():
    nodes = [node(name, G5, capacity_type="spot") for name in "AB"]
    return [
        *nodes,
        *(pod(name.lower(), name, more={GPU: 1}) for name in "AB"),
        nodepool("default", types(G5)),
    ]


def test_spot_gpus_move_into_idle_ris(world, plan):
    reserve(world, G5, 2, 0)
    result = plan(gpu_cluster(), prices=catalog(spot=[(G5, A, 0.4)]))
    assert (sorted(summary(result)), result["hourly_saving"]) == (
        [(["A"], [G5], 0.4), (["B"], [G5], 0.4)],
        0.8,
    )


def test_claimed_and_stale_slots_are_not_filled(world, cli):
    world.reserve(2)
    world.ledger.claim(world.pool().pool_id, "someone")
    prices = catalog(spot=[(G5, A, 0.4)])
    assert cli.json("consolidate", gpu_cluster(), prices, "--table", TABLE)["hourly_saving"] == 0.4
    world.clock.advance(600)
    stale = consolidate(Cluster.parse(gpu_cluster()), Catalog.from_files(cli.save(prices)), world.ledger)
    assert (stale.moves, "stale" in stale.warnings[0]) == ((), True)


def test_the_discount_follows_any_matching_instance(world, plan):
    reserve(world, "c5.xlarge", 15, 15)
    given = [
        part
        for n in range(15)
        for part in (node(f"n{n}", "c5.xlarge"), pod(f"p{n}", f"n{n}", "3800m", "6Gi"))
    ]
    assert plan(given, nodepool("default"))["moves"] == []


@pytest.mark.parametrize(
    ("budgets", "allows"),
    [
        ([{"nodes": "5%"}], 1),
        ([{"nodes": "6%"}], None),
        ([{"nodes": "0", "reasons": ["Drifted"]}], None),
        ([{"nodes": "9"}, {"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}], 0),
        ([{"nodes": "0", "schedule": "@daily", "duration": "8h"}], None),
    ],
)
def test_a_move_beyond_the_budget_is_flagged(cli, budgets, allows):
    full = [
        part
        for n in range(17)
        for part in (node(f"n{n}", C5A, annotations=HANDS_OFF), pod(f"p{n}", f"n{n}", "3800m", "6000Mi"))
    ]
    (move,) = cli.json(
        "consolidate", catalog(), mergeable(), full, default(budgets=budgets), "--at=2026-07-01T12:00Z"
    )["moves"]
    assert (move["remove"], move["exceeds_budget"]) == (["A", "B"], allows is not None)
    assert move["overruns"] == [{"nodepool": "default", "needs": 2, "allows": allows}] * (allows is not None)


def agent(memory, **spec):
    return daemonset(containers=[container("0", memory)], **spec)


IN_B = {"zone": B}
# What stops A and B becoming one node, what is then said, and the nearest thing that does not stop it.
# Nothing is said (None) where the nodes may be removed, and it is only that their pods have nowhere to go.
OBSTACLES = {
    "pod annotation": (
        mergeable(b={"annotations": HANDS_OFF}),
        "do-not-disrupt",
        mergeable(b={"annotations": {}}),
    ),
    "timed annotation": (mergeable(b=started(1)), "do-not-disrupt", mergeable(b=started(31))),
    "node annotation": (mergeable(node_b={"annotations": HANDS_OFF}), "do-not-disrupt", mergeable()),
    "no owner": (mergeable(b={"owner": None}), "no owner", mergeable(b={"owner": "StatefulSet"})),
    "closed budget": (
        [*mergeable(), pod_budget("p", 0)],
        "allows no eviction",
        [*mergeable(), pod_budget("p", 1), pod_budget("q", 0, "z")],
    ),
    "two budgets": ([*mergeable(), pod_budget("p", 1), pod_budget("q", 1)], "two Pod", mergeable()),
    "cordon": (mergeable(node_b={"unschedulable": True}), "cordoned", mergeable()),
    "reservation": (mergeable(node_b={"capacity_type": "reserved"}), "Capacity Reservation", mergeable()),
    "not Karpenter's": (mergeable(node_b={"nodepool": None}), None, mergeable()),
    "never": ([*mergeable(), default(policy={"consolidateAfter": "Never"})], "Never", mergeable()),
    "when empty": (
        [*mergeable(), default(policy={"consolidationPolicy": "WhenEmpty"})],
        "only empty",
        mergeable(),
    ),
    "static": ([*mergeable(), default(replicas=3)], "static", mergeable()),
    "limit": (
        [*mergeable(), default(limits={"memory": "20Gi"})],
        None,
        [*mergeable(), default(limits={"cpu": 8})],
    ),
    "requirement": ([*mergeable(), default(types(C5A))], None, mergeable()),
    "subnet": (
        [*mergeable(a={"volumes": CLAIM}), node_class(zones=[B])],
        None,
        [*mergeable(), node_class(zones=[B])],
    ),
    "taint": (
        [*mergeable(a={"tolerations": [TAINT]}), default(taints=[TAINT])],
        None,
        [*mergeable(*[{"tolerations": [{"operator": "Exists"}]}] * 2), default(taints=[TAINT])],
    ),
    "selector": (
        [*mergeable(b={"nodeSelector": {"team": "ml"}}), default()],
        None,
        [*mergeable(b={"nodeSelector": {"team": "ml"}}), default(need("team", "In", "web", "ml"))],
    ),
    "host port": (mergeable(port(80), port(80)), None, mergeable(port(80), port(81))),
    "anti-affinity": (
        mergeable(a={"affinity": apart(), "app": "other"}),
        None,
        mergeable(a={"affinity": apart("db")}),
    ),
    "hostname affinity": (
        mergeable(a={"affinity": pod_rule("podAffinity", HOSTNAME, "db")}),
        "pod affinity",
        mergeable(),
    ),
    "hostname spread": (mergeable(a=spreading(HOSTNAME)), None, mergeable(a=spreading(HOSTNAME, maxSkew=2))),
    "volumes": (mergeable(*[{"volumes": CLAIM}] * 2, IN_B), None, mergeable({"volumes": CLAIM}, {}, IN_B)),
    "zone spread": (
        mergeable(*[spreading(ZONE)] * 2, IN_B),
        None,
        mergeable(*[spreading(ZONE, maxSkew=2)] * 2, IN_B),
    ),
    "another's zone rule": (
        mergeable({"affinity": pod_rule("podAntiAffinity", ZONE)}, {}, IN_B),
        None,
        mergeable({}, {}, IN_B),
    ),
    "scheduler": (mergeable(a={"schedulerName": "volcano"}), "volcano", mergeable()),
    "DaemonSet": (
        [*mergeable(), agent("2500Mi")],
        None,
        [*mergeable(), agent("2500Mi", nodeSelector={"gpu": "true"})],
    ),
    "DaemonSet's pod": (
        [*mergeable(), pod("d", "X", "0", "2500Mi", app="d", owner="DaemonSet")],
        None,
        [*mergeable(), pod("d", "A", "0", "100Mi", app="d", owner="DaemonSet")],
    ),
    "sidecar": (
        mergeable(a={"initContainers": [container("1", restartPolicy="Always")]}),
        None,
        mergeable(a={"initContainers": [container("2")]}),
    ),
    "overhead": (
        mergeable(a={"overhead": {"cpu": "1"}}),
        None,
        [*mergeable(), pod("done", "A", "3", status={"phase": "Succeeded"})],
    ),
    "pod count": (
        [*mergeable(), node_class(kubelet={"maxPods": 1})],
        None,
        [*mergeable(), node_class(kubelet={"maxPods": 2})],
    ),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_plan_respects(cli, obstacle):
    def run(given):
        return cli.json(
            "consolidate", catalog(), given, *[default()] * all(o["kind"] != "NodePool" for o in given)
        )

    blocked, words, allowed = OBSTACLES[obstacle]
    result = run(blocked)
    assert not any({"A", "B"} <= set(move["remove"]) for move in result["moves"])
    reasons = [omission["reason"] for omission in result["left_alone"]]
    if words is None:
        assert reasons == []
    else:
        assert any(words in reason for reason in reasons), reasons
    assert summary(run(allowed)) == [(["A", "B"], [M6A], 0.1352)]


# The rule by which the checker refuses each obstacle.
BROKEN_RULES = {
    "pods_disruptable": ["pod annotation", "timed annotation"],
    "node_disruptable": ["node annotation"],
    "pods_are_recreated": ["no owner"],
    "pod_disruption_budgets": ["closed budget", "two budgets"],
    "node_in_service": ["cordon"],
    "capacity_reservation": ["reservation"],
    "nodepool_consolidates": ["not Karpenter's", "never", "when empty", "static"],
    "nodepool_limits": ["limit"],
    "cannot launch": ["requirement", "subnet"],
    "taint_toleration": ["taint"],
    "node_affinity": ["selector"],
    "node_ports": ["host port"],
    "inter_pod_anti_affinity": ["anti-affinity", "another's zone rule"],
    "constraints_are_modelled": ["scheduler"],
    "inter_pod_affinity": ["hostname affinity"],
    "pod_topology_spread": ["hostname spread", "zone spread"],
    "pod_stays_in_zone": ["volumes"],
    "node_resources_fit": ["DaemonSet", "DaemonSet's pod", "sidecar", "overhead", "pod count"],
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_the_checker_alone_refuses(cli, obstacle):
    loaded = Catalog.from_files(cli.save(catalog()))
    (move,) = consolidate(Cluster.parse([*mergeable(), default()]), loaded).moves
    assert move.launch[0].zone == A
    blocked = OBSTACLES[obstacle][0]
    cluster = Cluster.parse([*blocked, *[default()] * all(o["kind"] != "NodePool" for o in blocked)])
    checker = Checker(cluster, LaunchModel(loaded, cluster.manifests), [], Settings(), START)
    (rule,) = (rule for rule, obstacles in BROKEN_RULES.items() if obstacle in obstacles)
    with pytest.raises(UnsafePlanError, match=rule):
        checker.replay(move)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hourly_saving": 0.2}, "it saves 0.135200, not 0.2"),
        ({"pods": {"default/a": "new-1"}}, "default/b: it has no node to go to"),
        ({"launch": ()}, "default/a: it has no node to go to"),
        ({"remove": ("A", "B", "C")}, "no such node"),
        ({"remove": ("A", "B", "B")}, "one twice"),
    ],
)
def test_the_checker_refuses_a_move_that_does_not_add_up(cli, monkeypatch, change, words):
    real = Checker.replay
    monkeypatch.setattr(Checker, "replay", lambda checker, move: real(checker, replace(move, **change)))
    cli("consolidate", catalog(), mergeable(), default()).refused("not shown", words, status=1)


def test_the_users_settings(plan):
    assert plan(mergeable(), default(), "--min-saving=0.14")["moves"] == []
    assert plan(mergeable(), default(), "--max-nodes=1")["moves"] == []
    assert plan(mergeable(), default(), "--max-vcpus=2")["moves"] == []
    spot = catalog(spot=[(M6A, A, 0.01)])
    for flags, kinds in (([], {"on-demand"}), (["--allow-spot"], {"spot"})):
        result = plan(mergeable(), default(), *flags, prices=spot)
        assert {new["capacity_type"] for move in result["moves"] for new in move["launch"]} == kinds


def test_plain_pods_are_not_moved_onto_an_idle_gpu_ri(world, plan):
    reserve(world, "p5.48xlarge", 1, 0)
    assert plan(mergeable(), nodepool("default"))["hourly_cost_after"] > 0
    assert plan(mergeable(), nodepool("default"), "--allow-accelerated")["hourly_cost_after"] == 0


def test_an_unknown_price_is_not_zero(plan):
    result = plan(mergeable(), default(), [node("S", C5A, capacity_type="spot")], prices=catalog(PRICES))
    assert (result["hourly_cost_before"], result["hourly_saving"]) == (None, 0.1352)
    assert result["left_alone"] == [{"name": "S", "reason": "its price is unknown"}]


def test_bad_input(cli):
    cli("consolidate", catalog(), [node("A", C5A)]).refused("no pods")
    cli("consolidate", catalog(), default()).refused("no nodes")
    cli("consolidate", catalog(), [node("A", C5A), pod("a", "A", "lots")]).refused("Pod a", "requests.cpu")
    cli("consolidate", catalog(), mergeable(), "--time-limit=0").refused("time limit")
    cli("consolidate", catalog(), mergeable(), "--min-saving=nan").refused("minimum saving")
    cli("consolidate", catalog()).refused("kubeconfig")


def test_full_nodes_are_not_evicted_along_with_a_good_move(cli):
    full = [
        part for n in range(17) for part in (node(f"n{n}", C5A), pod(f"p{n}", f"n{n}", "3800m", "6000Mi"))
    ]
    cluster, loaded = Cluster.parse([*mergeable(), *full, default()]), Catalog.from_files(cli.save(catalog()))
    plan = consolidate(cluster, loaded, stopwatch=count(0, 0.005).__next__)
    assert [(move.remove, move.hourly_saving) for move in plan.moves] == [(("A", "B"), 0.1352)]


def test_pods_that_are_on_no_given_node_are_pointed_out(plan):
    warnings = plan(mergeable(), default(), [pod("lost", "missing"), pod("pending", None)])["warnings"]
    assert any("no room is kept for 2 pods" in line for line in warnings)
