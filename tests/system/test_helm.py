"""The chart: what it renders, and `sync --refill` under the rights that it installs."""

import json
import os
import re

import pytest
import yaml

from harness.clusters import pod
from harness.objects import GPU, ON_DEMAND, TAINT, catalog, node_class, original, types
from harness.processes.tools import run
from harness.world import G5, ROOT, A
from tests.system.scenes import G4DN, RIGHTS, events, one_paid_gpu_node

pytestmark = pytest.mark.system

CHART = ROOT / "infra/helm/zonal-ri"
NEEDED = "--set=cluster=prod,table=zonal-ri-sandbox,region=us-east-1,image.repository=example/zonal-ri"


def rendered(*settings):
    options = (f"--set={setting}" for setting in settings)
    return by_name(run("helm", "template", "zonal-ri", CHART, "--namespace=zonal-ri", NEEDED, *options))


def by_name(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def pod_of(objects, name="zonal-ri"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


def test_it_passes_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, NEEDED)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("cluster=", "set cluster"), ("region=us-east-1a", "/region"), ("refill.enable=false", "enable")],
)
def test_a_missing_or_mistyped_value_is_refused(setting, cause):
    with pytest.raises(AssertionError, match=cause):
        rendered(setting)


@pytest.mark.parametrize("components", [(), ("refill",), ("refill", "consolidate")])
def test_it_is_in_step_with_the_kustomization(components, tmp_path):
    folder = ROOT / "infra/kubernetes"
    overlay = {
        "resources": [os.path.relpath(folder, tmp_path)],
        "components": [os.path.relpath(folder / name, tmp_path) for name in components],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    plain = by_name(run("kubectl", "kustomize", tmp_path))
    chart = rendered(
        *(f"{name}.enabled={str(name in components).lower()}" for name in ("refill", "consolidate"))
    )

    def rights(objects):
        parts = ("rules", "roleRef", "subjects")
        return {key: list(map(each.get, parts)) for key, each in objects.items() if "Role" in key[0]}

    kept_words = ("karpenter", "sync", "watchdog", "--refill", "--consolidate")

    def without_settings(objects, deployment):
        pod = pod_of(objects, deployment)
        pod["topologySpreadConstraints"][0].pop("labelSelector")
        (container,) = pod["containers"]
        container["args"] = sorted(each for each in container["args"] if each in kept_words)
        for name in ("image", "imagePullPolicy", "env", "envFrom"):
            container.pop(name, None)
        return pod, objects["Deployment", deployment]["spec"]["replicas"]

    assert rights(chart) == rights(plain)
    for name in ("refill", "consolidate"):
        assert (("ClusterRole", f"zonal-ri-{name}") in chart) == (name in components)
    for deployment in ("zonal-ri", "zonal-ri-watchdog"):
        assert without_settings(chart, deployment) == without_settings(plain, deployment)


@pytest.mark.parametrize(
    ("setting", "watched"),
    [
        ("replicas=0", True),
        ("watchdog=null", True),
        ("watchdog.enabled=false", False),
        ("extraArgs={--dry-run}", False),
    ],
)
def test_the_watchdog_is_installed_unless_it_is_turned_off_or_sync_is_a_dry_run(setting, watched):
    assert any("watchdog" in name for _, name in rendered(setting)) == watched


def test_its_defaults_are_the_commands(cli):
    shown = " ".join(cli("karpenter", "sync", "--help").out.split())
    given = [each.split("=") for each in pod_of(rendered())["containers"][0]["args"] if "=" in each]
    for flag, value in given[1:]:  # the first is the address to listen on
        assert re.search(rf"{flag} \S+ [^[]*\[default: ([^]]*)]", shown)[1] == value, flag
    assert len(given) == 5


def test_the_options_render():
    role = "arn:aws:iam::123456789012:role/sync"
    on = [f"{part}.enabled=true" for part in ("serviceMonitor", "prometheusRule", "dashboard")]
    objects = rendered(*on, f"serviceAccount.roleArn={role}", "commitments.read=organization")
    assert objects["ServiceAccount", "zonal-ri"]["metadata"]["annotations"] == {
        "eks.amazonaws.com/role-arn": role
    }
    assert "--organization" in pod_of(objects)["containers"][0]["args"]
    assert objects["PrometheusRule", "zonal-ri"]["spec"] == yaml.safe_load(
        (CHART / "files/alerts.yaml").read_text()
    )
    assert json.loads(objects["ConfigMap", "zonal-ri"]["data"]["zonal-ri.json"])["panels"]
    selected = objects["ServiceMonitor", "zonal-ri"]["spec"]["selector"]["matchLabels"]
    assert selected.items() <= objects["Service", "zonal-ri"]["metadata"]["labels"].items()


def test_refill_works_under_its_rights_and_uninstalling_deletes_no_node(live):
    server = live.server
    server.kubectl("create", "namespace", "charted")
    server.kubectl("label", "namespace", "charted", "pod-security.kubernetes.io/warn=restricted")

    def helm(*arguments):
        return run("helm", "--namespace=charted", *arguments, KUBECONFIG=server.admin)

    # The test runs sync as a process, so pods would only be in the way.
    notes = helm("install", "slots", CHART, NEEDED, "--set=replicas=0,refill.after=2s")
    assert "zonal-ri karpenter remove" in notes
    manifest = helm("get", "manifest", "slots")
    server.kubectl(
        "apply", "--dry-run=server", "--server-side", "--warnings-as-errors", "-f-", stdin=manifest
    )
    (deployment,) = server.get("deployments", "--namespace=charted", "-lapp.kubernetes.io/name=zonal-ri")
    server.kubectl("delete", "deployment/slots-zonal-ri-watchdog", "--namespace=charted")
    flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"][3:]
    token = server.kubectl("create", "token", "slots-zonal-ri", "--namespace=charted").strip()

    one_paid_gpu_node(live)
    live.world.reserve(1, G5, A)
    assert live.bill() == G4DN
    with live.sync(*flags, kubeconfig=server.kubeconfig("charted", token)) as refilling:
        live.until(lambda: refilling.samples("refill_moves").get(("done",)))
        assert "RBAC" not in refilling.log
    helm("uninstall", "slots")
    live.settle()
    assert (live.bill(), live.pending(), len(live.api.list("Node")), len(live.evicted())) == (0, [], 1, 1)
    # Only the watchdog keeps its rights, which it needs as it stops.
    its_account = "--as=system:serviceaccount:charted:slots-zonal-ri-watchdog"
    assert server.kubectl("auth", "can-i", "patch", "nodepools", its_account).strip() == "yes"
    kinds = "serviceaccounts,clusterroles,clusterrolebindings"
    server.kubectl("delete", kinds, "--namespace=charted", "slots-zonal-ri-watchdog")
    assert "slots-zonal-ri" not in server.kubectl("get", kinds, "--namespace=charted")


def test_by_default_it_moves_a_deployment_and_leaves_a_training_job_alone(live):
    live.server.kubectl("apply", "-f", RIGHTS)
    live.api.create(original("gpu", ON_DEMAND, types(G5, "g4dn.xlarge")))
    live.deploy("serve", 1, 2, "8Gi", gpus=1)
    # No such kind is installed, so the garbage collector cannot tell that the owner is missing.
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "train", "uid": "1"}
    training = pod("train-0", None, tolerations=[TAINT], restartPolicy="OnFailure")
    training["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    training["spec"]["containers"][0]["resources"]["limits"] = {GPU: "1"}
    live.api.add(training)
    live.until(lambda: not live.pending())
    live.settle(quiet=0.5)
    assert live.bill() == 2 * G4DN

    live.world.reserve(2, G5, A)
    flags = pod_of(rendered())["containers"][0]["args"][3:]  # after the address to listen on
    assert "--refill" in flags
    refilling = live.sync(*flags)
    live.until(lambda: refilling.samples("refill_moves").get(("done",)), 240)
    live.settle()
    assert (live.bill(), live.pending()) == (G4DN, [])
    assert [name.partition("-")[0] for name in live.evicted()] == ["serve"]
    assert refilling.samples("refill_possible_saving") == {(): 0}
    assert events(live) == ["RefillDone", "RefillStarted"]


def test_the_gitops_guides_annotations_reach_no_template(world, cli, tmp_path):
    """A change to a NodePool's template would drift its nodes."""
    world.ec2.buy(G5, A, 1)
    given = [catalog(), world.exports(), [original("gpu", ON_DEMAND, types(G5)), node_class()]]
    generated = cli("karpenter", "render", "--cluster=prod", *given).out
    (kustomization,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/karpenter.md").read_text(), re.DOTALL)
    (tmp_path / "generated.yaml").write_text(generated)
    (tmp_path / "kustomization.yaml").write_text(kustomization)
    built = yaml.safe_load(run("kubectl", "kustomize", tmp_path))
    assert built["spec"] == yaml.safe_load(generated)["spec"]
    annotations = built["metadata"]["annotations"]
    assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
    assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
