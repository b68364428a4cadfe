import json
from datetime import timedelta

import pytest
import yaml

from harness.clusters import node, pod
from harness.objects import catalog, daemonset, nodepool, original
from harness.processes.tools import run
from harness.world import DATA, G5, ROOT, A
from tests.system.generated import OURS, add_nodes, state
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.client import Kube
from zonal_ri.kube.state import ClusterState
from zonal_ri.sandbox.server import TABLE

pytestmark = pytest.mark.system


@pytest.fixture
def sync(kube, cli):
    command = ("karpenter", "sync", "--once", "--cluster=prod", "--table", TABLE, "--kubeconfig", kube.ours)
    return lambda *more: cli(*command, catalog(), "--overlays", "--wait=0s", "-o", "json", *more)


def versions(kube):
    return {
        o["metadata"]["uid"]: o["metadata"]["resourceVersion"] for o in kube.get("nodepools,nodeoverlays")
    }


@pytest.mark.parametrize(
    ("sample", "instance_type", "platform"),
    [
        ("general-purpose", "m6a.xlarge", "Linux/UNIX"),
        ("gpu-nodepool", G5, "Linux/UNIX"),
        ("gpu-nodepool-automode", G5, "Linux/UNIX"),
        ("nodepool-targeted", "c5.xlarge", "Linux/UNIX"),
        ("windows-2022", "c5.xlarge", "Windows"),
        ("min-values-family", "c5.xlarge", "Linux/UNIX"),
    ],
)
def test_the_api_server_accepts_what_published_nodepools_render_to(
    kube, world, cli, sample, instance_type, platform
):
    text = (
        (DATA / f"karpenter/samples/{sample}.yaml").read_text().replace('["spot"]', '["spot", "on-demand"]')
    )
    documents = list(filter(None, yaml.safe_load_all(text)))
    for document in documents:
        document["metadata"]["labels"] = {"zonal-ri/enabled": "true"}
    world.ec2.buy(instance_type, A, 2, ProductDescription=platform)
    rendered = cli(
        "karpenter",
        "render",
        "--cluster=prod",
        "--overlays",
        documents,
        world.exports(),
        "-f",
        DATA / "catalog",
    )
    kube.kubectl("apply", "--validate=strict", "-f-", stdin=rendered.out)
    assert state(kube) == (["8"], 1)


def test_an_ris_whole_life(kube, world, sync):
    kube.apply(original(), nodepool("zonal-ri-not-ours"), daemonset())
    theirs = versions(kube)
    world.clock.advance(-900)
    ri = world.ec2.buy(G5, A, 3)
    outsider = world.ec2.launch(G5, A)
    world.sweep(after=880)
    assert (len(sync("--dry-run").json["changes"]), state(kube)) == (2, ([], 0))
    sync()
    assert state(kube) == (["8"], 1)

    add_nodes(kube, world, "first", "second")
    kube.kubectl("annotate", "nodepools", OURS, "karpenter.sh/nodepool-hash=1")
    world.sweep(after=1)
    quiet = versions(kube)
    assert (sync().json["changes"], versions(kube)) == ([], quiet)
    world.ec2.terminate(outsider)
    world.sweep(after=1)
    sync()
    assert state(kube) == (["12"], 1)
    assert kube.get("nodepools", OURS)[0]["metadata"]["annotations"]["karpenter.sh/nodepool-hash"] == "1"

    assert (sync("--table=unreachable").status, state(kube)) == (1, (["8"], 1))
    sync()
    assert state(kube) == (["12"], 1)

    world.ec2.ris.change(ri, End=world.clock())
    world.sweep(after=1)
    for _ in range(3):
        assert [remnant["node_claims"] for remnant in sync().json["remaining"]] == [2]
    assert state(kube) == (["0"], 0)
    kube.kubectl("delete", "nodeclaims", "--all")
    sync()
    assert versions(kube) == theirs


def test_doubt_holds_the_cap_at_the_nodes_that_are_staying(kube, world, sync):
    kube.apply(original())
    ri = world.reserve(4)
    sync()
    add_nodes(kube, world, "a", "b", "draining")
    kube.kubectl(
        "patch", "nodeclaim/draining", "--type=merge", '--patch={"metadata":{"finalizers":["k.sh/t"]}}'
    )
    kube.kubectl("delete", "nodeclaim/draining", "--wait=false")
    world.ec2.modify(ri)
    world.sweep(after=1)
    sync()
    assert state(kube) == (["8"], 1)
    pool = {"pk": {"S": "ledger"}, "sk": {"S": f"pool#{world.pool().pool_id}"}}
    stale = {":zero": {"N": "0"}, ":four": {"N": "4"}}
    change = "SET valid_until = :zero, withheld = :zero, reserved = :four"
    world.dynamodb.update_item(
        TableName=TABLE, Key=pool, UpdateExpression=change, ExpressionAttributeValues=stale
    )
    assert (sync().json["changes"], state(kube)) == ([], (["8"], 1))
    kube.kubectl("label", "nodepool/gpu", "zonal-ri/enabled-")
    sync()
    assert state(kube) == (["0"], 0)
    kube.kubectl("patch", "nodeclaim/draining", "--type=merge", '--patch={"metadata":{"finalizers":[]}}')


def test_a_nodeclaim_that_appears_during_the_wait_saves_its_nodepool(kube, world, sync, cli):
    kube.apply(original())
    world.reserve(1)
    sync()
    syncer = Syncer(ClusterState(Kube(kube.ours)), world.clock, timedelta(seconds=30), dry_run=False)
    for seconds in (0, 29):
        world.clock.advance(seconds)
        syncer.remove()
        assert state(kube) == (["0"], 0)
    add_nodes(kube, world, "late")
    world.clock.advance(3600)
    assert [remnant.node_claims for remnant in syncer.remove().remaining] == [1]
    remove = ("karpenter", "remove", "--kubeconfig", kube.ours, "--wait=0s")
    assert "remains, with 1 NodeClaims" in cli(*remove).out
    kube.kubectl("delete", "nodeclaims", "--all")
    sync()
    assert cli.json(*remove)["remaining"] == []
    assert [p["metadata"]["name"] for p in kube.get("nodepools,nodeoverlays")] == ["gpu"]


def test_a_cluster_that_refuses_us_is_one_clear_line(kube, cli):
    for path, status, words in (
        (kube.kubeconfig("stranger", "wrong"), 1, "Unauthorized"),
        (kube.kubeconfig("away", "t", "https://127.0.0.1:1"), 1, "127.0.0.1:1"),
        (str(kube.folder / "missing"), 2, "no usable kubeconfig"),
        (str(kube.folder / "tokens.csv"), 2, "no usable kubeconfig"),
    ):
        result = cli("karpenter", "remove", "--kubeconfig", path)
        assert (result.status, words in result.err.splitlines()[-1]) == (status, True), result.err


def test_promtool_passes_the_alerts_the_metrics_and_the_dashboards_queries(world, cli):
    assert "SUCCESS" in run("promtool", "test", "rules", "alerts.test.yaml", cwd=ROOT / "infra/prometheus")
    world.reserve(1)
    run("promtool", "check", "metrics", stdin=cli("metrics", "--once", "--table", TABLE).out)
    panels = json.loads((ROOT / "infra/helm/zonal-ri/files/dashboard.json").read_text())["panels"]
    rules = [{"record": f"panel:{panel['id']}", "expr": panel["targets"][0]["expr"]} for panel in panels]
    run("promtool", "check", "rules", cli.save({"groups": [{"name": "dashboard", "rules": rules}]}))


def test_consolidate_reads_a_live_cluster_as_it_reads_kubectls_export(kube, cli):
    pods = [pod(name, name, "1500m", "5900Mi") for name in "ab"] + [
        pod(f"idle-{n}", "a", "0", "0") for n in range(3)
    ]
    kube.apply(*(node(name, "c5a.xlarge") for name in "ab"), *pods, nodepool("default"), daemonset())
    exported = kube.get("nodes,pods,pdb,daemonsets,nodepools", "-A")
    live = cli.json("consolidate", catalog(), "--kubeconfig", kube.admin)
    launched = [new["instance_type"] for move in live["moves"] for new in move["launch"]]
    assert launched == ["m6g.large"] * 2
    assert (live["hourly_saving"], live["pods_moved"]) == (2 * (0.154 - 0.077), 5)
    assert live == cli.json("consolidate", catalog(), exported)
