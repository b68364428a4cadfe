import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from harness.objects import (
    GPU,
    ON_DEMAND,
    PRICES,
    capacity,
    catalog,
    gpu_claim,
    need,
    node_claim,
    node_class,
    nodepool,
    overlay,
    types,
)
from harness.world import G5, POOL, ROOT, A, B
from zonal_ri import InputError
from zonal_ri.kube.labels import NODEPOOL, OS, TENANCY, ZONE
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog, Manifests, place

G4, G6 = "g4dn.xlarge", "g6.xlarge"


@pytest.fixture
def plan(world, cli):
    """Places against the account as it now is, through exported files."""
    return lambda *objects, prices=None: cli.json("place", world.exports(), prices or catalog(), *objects)


@pytest.fixture
def why(world, cli):
    return lambda name, *objects: cli.json("explain", name, world.exports(), catalog(), *objects)["details"]


def launches(plan):
    return [(p["instance_type"], "RI" if p["pool_id"] else p["capacity_type"]) for p in plan["placements"]]


def test_slots_are_finite(world, plan):
    world.ec2.buy(G5, A, 3)
    world.ec2.launch(G5, A)
    result = plan([gpu_claim(f"c{n}") for n in range(5)])
    assert launches(result) == [(G5, "RI")] * 2 + [(G4, "on-demand")] * 3
    assert (result["hourly_cost"], result["hourly_cost_without_ris"], result["hourly_saving"]) == (
        1.578,
        2.63,
        1.052,
    )


def test_a_flexible_request_leaves_the_slot_that_a_picky_one_needs(world, plan):
    world.ec2.buy(G5, A, 1)
    world.ec2.buy(G6, A, 1)
    for picky, other in ((G6, G5), (G5, G6)):
        result = plan([gpu_claim("flexible", G5, G6), gpu_claim("picky", picky)])
        assert (launches(result), result["hourly_cost"]) == ([(other, "RI"), (picky, "RI")], 0)


def test_a_fractional_gpu_is_no_gpu_unless_an_overlay_says_so(world, plan, why):
    world.ec2.buy("g6f.2xlarge", A, 1)
    claim = node_claim("c", ON_DEMAND, requests={GPU: "1"})
    assert launches(plan(claim)) == [(G4, "on-demand")]
    assert why("c", claim)[0]["reason"] == "nvidia.com/gpu: wanted 1, and g6f.2xlarge has 0 allocatable"
    assert launches(plan(claim, overlay("o", types("g6f.2xlarge"), capacity={GPU: 1}))) == [
        ("g6f.2xlarge", "RI")
    ]


def test_a_spot_only_request_cannot_use_an_ri(world, plan):
    world.ec2.buy(G5, A, 1)
    prices = catalog(spot=[(G5, A, 0.4)])
    result = plan(node_claim("c", capacity("spot"), types(G5)), prices=prices)
    assert (launches(result), result["hourly_cost"]) == ([(G5, "spot")], 0.4)
    both = [node_claim(name, types(G5)) for name in "ab"]
    assert launches(plan(both, prices=prices)) == [(G5, "RI"), (G5, "spot")]


def test_plain_work_stays_off_accelerated_and_metal_types(world, plan):
    world.ec2.buy("p5.48xlarge", A, 1)
    world.ec2.buy("c5.metal", A, 1)
    assert launches(plan(node_claim("c"))) == [("t3.small", "on-demand")]
    assert launches(plan(node_claim("c"), "--allow-accelerated")) == [("c5.metal", "RI")]
    assert launches(plan(node_claim("c", types("p5.48xlarge", G5)))) == [("p5.48xlarge", "RI")]


def test_the_smaller_ri_goes_first(world, plan, why):
    for name in ("m6a.2xlarge", "m6a.xlarge", "c5.xlarge"):
        world.ec2.buy(name, A, 1)
    claims = [node_claim("a"), node_claim("b")]
    assert sorted(launches(plan(claims))) == [("c5.xlarge", "RI"), ("m6a.xlarge", "RI")]
    assert sorted(d["about"] for d in why("a", claims)) == ["not needed", "taken", "used"]


def test_platform_and_tenancy_must_match(world, plan, why):
    world.ec2.buy("c5.xlarge", A, 5, ProductDescription="Windows")
    world.ec2.buy("c5.xlarge", A, 5, InstanceTenancy="dedicated")
    rhel = node_class("rhel", annotations={"zonal-ri/platform": "Red Hat Enterprise Linux"})
    dedicated = need(TENANCY, "In", "dedicated")
    given = [
        node_claim("linux"),
        node_claim("by-class", node_class="windows"),
        node_claim("by-label", need(OS, "In", "windows")),
        node_claim("dedicated", dedicated),
        node_claim("rhel", dedicated, node_class="rhel"),
        node_class("windows", alias="windows2022@latest"),
        rhel,
    ]
    billed = [p["pool_id"] and p["pool_id"].split("/", 2)[2] for p in plan(given)["placements"]]
    assert billed == [None, "windows/default", "windows/default", "linux-unix/dedicated", None]
    assert sorted(d["reason"].partition(":")[0] for d in why("linux", given)) == ["platform", "tenancy"]


def test_the_nodepool_and_node_class_narrow_a_nodeclaim(world, plan, why):
    world.ec2.buy(G5, A, 1)
    claim = gpu_claim("c", nodepool="p")
    old = nodepool("p", need("eks.amazonaws.com/instance-generation", "Lt", 5))
    assert (
        why("c", claim, old)[0]["reason"]
        == "eks.amazonaws.com/instance-generation: wanted Lte 4, and g5.xlarge has 5"
    )
    placed = plan(claim, nodepool("p"), node_class(zones=[B]))["placements"][0]
    assert (placed["zone"], placed["pool_id"]) == (B, None)


@pytest.mark.parametrize(
    ("requirement", "reason"),
    [
        (need("team", "In", "ml"), None),
        (need("team", "In", "web"), "contradict"),
        (need("karpenter.k8s.aws/capacity-reservation-id", "DoesNotExist"), None),
        (need("karpenter.k8s.aws/capacity-reservation-id", "Exists"), "no such label"),
        (need("karpenter.k8s.aws/instance-gpu-cuont", "Gt", "0"), "no such label"),
        (need("karpenter.k8s.aws/instance-family", "Exists", minValues=2), None),
        (
            need("karpenter.k8s.aws/instance-family", "Exists", minValues=3),
            "minValues is 3, and what fits has 2",
        ),
        (need(ZONE, "Exists", minValues=3), "minValues is 3"),
        (need("topology.ebs.csi.aws.com/zone", "In", "us-east-1f"), "wanted In [us-east-1f]"),
    ],
)
def test_what_rules_a_nodeclaim_out(world, plan, requirement, reason):
    world.ec2.buy(G5, A, 1)
    claim = node_claim("c", types(G5, G4), requirement, nodepool="p")
    result = plan(claim, nodepool("p", labels={"team": "ml"}))
    assert launches(result) == ([] if reason else [(G5, "RI")])
    assert [reason in omitted["reason"] for omitted in result["unplaced"]] == ([True] if reason else [])


def test_an_unknown_price_is_not_free_and_does_not_stop_an_ri(world, plan):
    world.ec2.buy(G5, A, 1)
    prices = catalog(PRICES | {G5: None})
    result = plan([gpu_claim("priced"), gpu_claim("a", G5), gpu_claim("b", G5)], prices=prices)
    assert [p["hourly_cost"] for p in result["placements"]] == [0.526, 0, None]
    assert result["hourly_cost"] is None


def test_overlays_steer_one_nodepool_and_are_not_money(plan):
    cheap = overlay("z", types(G5), need(NODEPOOL, "In", "p"), priceAdjustment="-50%")
    claims = [gpu_claim("in-p", nodepool="p"), gpu_claim("in-q", nodepool="q"), nodepool("p"), nodepool("q")]
    assert [p["hourly_cost"] for p in plan(claims, cheap)["placements"]] == [1.006, 0.526]
    heavier = overlay("a", types(G5), price="5", weight=1)
    assert [p["hourly_cost"] for p in plan(claims, cheap, heavier)["placements"]] == [0.526, 0.526]
    rival = plan(claims, cheap, overlay("a", types(G5), price="0"))
    assert [p["hourly_cost"] for p in rival["placements"]] == [1.006, 0.526]
    assert any("NodeOverlay a is dropped" in line for line in rival["warnings"])


def test_launched_nodeclaims_are_skipped_and_nulls_are_absent(plan):
    launched = node_claim("a", status={"conditions": [{"type": "Launched", "status": "True"}]})
    terraform = node_claim(
        "c", {"key": "k", "operator": "Exists", "values": None, "minValues": None}, status=None
    )
    terraform["spec"] |= {"taints": None, "resources": {"requests": {"cpu": None}}}
    result = plan(
        {"kind": "List", "items": [launched, node_claim("b", status={"providerID": "aws:///x"}), terraform]}
    )
    assert [[p["name"] for p in result[part]] for part in ("placements", "skipped")] == [["c"], ["a", "b"]]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (node_claim("c", need("k", "Inn", "x")), ["NodeClaim c", "spec.requirements[0]", "'Inn'"]),
        (node_claim("c", need("k", "Gt", "four")), ["NodeClaim c", "whole number"]),
        (node_claim("c", need("k", "In")), ["NodeClaim c", "at least one value"]),
        (node_claim("c", need("k", "In", 1.10)), ["NodeClaim c", "quotes"]),
        (node_claim("c", {"key": "k", "operator": "NotIn", "value": "x"}), ["requirements[0].value"]),
        (
            node_claim("c", requests={"memory": "8GB"}),
            ["NodeClaim c", "spec.resources.requests.memory", "8GB"],
        ),
        (nodepool("p", need("k", "In", "x", minValues=2)), ["NodePool p", "minValues"]),
        (overlay("o", priceAdjustment="half"), ["NodeOverlay o", "spec.priceAdjustment"]),
        ([node_claim("c"), node_claim("c", ON_DEMAND)], ["NodeClaim c", "twice"]),
    ],
)
def test_bad_objects_are_named_with_the_field(cli, given, words):
    cli("place", catalog(), given).refused("input-", *words)


def test_on_small_random_batches_the_cost_is_brute_forces(world, cli):
    names = ["t3.small", "t3.medium", "m6a.large", "c5.xlarge", "m6a.xlarge"]
    loaded = Catalog.from_files(cli.save(catalog({name: PRICES[name] for name in names})))
    world.reserve(1)
    template = world.pool()
    for rng in map(random.Random, range(150)):
        free = {place: rng.randint(0, 2) for place in rng.sample(list(product(names, (A, B))), 4)}
        pools = [
            replace(template, pool_id=f"{t} {z}", instance_type=t, zone=z, available=n)
            for (t, z), n in free.items()
        ]
        wants = [
            (rng.sample(names, rng.randint(1, 3)), rng.sample((A, B), rng.randint(1, 2))) for _ in range(6)
        ]
        claims = [node_claim(f"c{n}", types(*t), need(ZONE, "In", *z)) for n, (t, z) in enumerate(wants)]
        best = min(
            sum(min(map(PRICES.get, t)) for (t, _), pick in zip(wants, picks, strict=True) if not pick)
            for picks in product(*([None, *(p for p in product(*want) if p in free)] for want in wants))
            if all(n <= free[pick] for pick, n in Counter(filter(None, picks)).items())
        )
        result = place(Manifests.parse(claims), loaded, pools)
        assert result.hourly_cost == pytest.approx(best)
        taken = Counter((p.instance_type, p.zone) for p in result.placements if p.pool_id)
        assert all(n <= free[where] for where, n in taken.items())


def test_a_mark_hides_an_offering_for_three_minutes_but_not_its_ri(world, cli):
    world.reserve(1)
    for zone in (A, B):
        cli.json("mark-unavailable", G5, zone, "on-demand", "--table", TABLE)
    result = cli.json("place", catalog(), [gpu_claim("a", G5), gpu_claim("b", G5)], "--table", TABLE)
    assert launches(result) == [(G5, "RI")]
    assert "marked out of capacity" in result["unplaced"][0]["reason"]
    world.clock.advance(3600)
    world.ledger.mark_unavailable(G4, A, "spot")
    world.clock.advance(179)
    assert world.ledger.unavailable() == {(G4, A, "spot")}
    world.clock.advance(1)
    assert world.ledger.unavailable() == set()
    with pytest.raises(InputError, match="capacity type"):
        world.ledger.mark_unavailable(G4, A, "reserved")


def test_claims_are_taken_once_however_often_place_is_run(world, cli):
    world.reserve(2)
    command = ("place", [gpu_claim("x" * 200), gpu_claim("b"), gpu_claim("c")], "--claim", "--table", TABLE)
    first, second = cli.json(*command), cli.json(*command)
    assert first == second
    assert ([bool(p["claim"]) for p in first["placements"]], world.pool().claimed) == ([True, True, False], 2)


@pytest.mark.parametrize(("runs", "claimed"), [(1, 0), (2, 1)])
def test_a_placements_claim_is_released_unless_another_run_was_given_it(world, cli, runs, claimed):
    world.reserve(1)
    for _ in range(runs):
        (placed,) = cli.json("place", gpu_claim("a"), "--claim", "--table", TABLE)["placements"]
    cli.json("release", *map(placed.get, ("pool_id", "claim_id", "token")), "--table", TABLE)
    assert world.pool().claimed == claimed


def test_a_lost_claim_is_planned_around(world, cli, monkeypatch):
    for name in (G4, G6, "g5.2xlarge"):
        world.reserve(1, name)
    pool_of, real = {p.instance_type: p.pool_id for p in world.ledger.offerings()}, world.ledger.claim
    monkeypatch.setattr(world.ledger, "claim", lambda *args: real(pool_of[G6], "rival") and real(*args))
    claims = Manifests.parse([gpu_claim("a", G4, "g5.2xlarge"), gpu_claim("b", G4, G6)])
    result = place(claims, Catalog.from_files(cli.save(catalog())), world.ledger, claim=True)
    assert [p.claim.pool_id for p in result.placements] == [pool_of["g5.2xlarge"], pool_of[G4]]
    assert sorted(claim.claim_id for claim in world.ledger.snapshot().claims) == ["a", "b", "rival"]


def test_a_stale_or_unreachable_ledger_means_normal_placement(world, cli, monkeypatch):
    world.clock.advance(-600)
    world.reserve(1)
    command = ("place", catalog(), gpu_claim("c"), "--table", TABLE, "--claim", "-o", "json")
    stale = cli(*command)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    for result, word in ((stale, "stale"), (cli(*command), "ledger was not read")):
        assert (launches(result.json), word in result.err) == ([(G4, "on-demand")], True)


def test_a_ledger_that_fails_midway_leaves_only_claimed_slots_in_the_plan(world, cli, monkeypatch):
    world.reserve(2)
    real = world.ledger.claim

    def claim_then_break(*arguments):
        granted = real(*arguments)
        world.dynamodb.delete_table(TableName=TABLE)
        return granted

    monkeypatch.setattr(world.ledger, "claim", claim_then_break)
    claims = Manifests.parse([gpu_claim("a"), gpu_claim("b")])
    result = place(claims, Catalog.from_files(cli.save(catalog())), world.ledger, claim=True)
    assert Counter((p.pool_id, bool(p.claim)) for p in result.placements) == {
        (POOL, True): 1,
        (None, False): 1,
    }
    assert "ledger failed" in result.warnings[0]


def test_with_no_table_there_are_no_ris_and_nothing_to_claim(cli):
    assert "assumed that there are no RIs" in cli("place", catalog(), gpu_claim("c")).err
    cli("place", catalog(), gpu_claim("c"), "--claim").refused("--table")


def test_a_misspelt_kind_does_not_just_vanish(cli):
    given = [gpu_claim("a") | {"kind": "Nodeclaim"}, {"kind": "Deployment"}]
    warnings = cli("place", catalog(), given).err
    assert "kind Nodeclaim is ignored; is it NodeClaim?" in warnings
    assert "Deployment" not in warnings


def test_the_examples_run_against_the_sandbox(world, cli):
    world.reserve(1)
    placed = cli.json("place", "-f", ROOT / "examples/nodeclaims.yaml", "--table", TABLE)
    assert launches(placed) == [(G5, "RI"), ("t3.small", "spot")]
    assert cli.json("consolidate", "-f", ROOT / "examples/cluster.yaml")["hourly_saving"] == 0.1352
