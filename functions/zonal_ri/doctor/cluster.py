"""The cluster, its name, and Karpenter."""

import re
from collections import Counter
from itertools import islice

from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Findings, counted, failed, ok, some, unknown, warning
from zonal_ri.doctor.install import Deployment
from zonal_ri.inputs.documents.regions import texts_at

OLDEST_KARPENTER = (1, 9)
_AUTO_MODES_CLASS = "NodeClass"
_KINDS = ("NodePool", "NodeClaim", "EC2NodeClass", _AUTO_MODES_CLASS, "NodeOverlay")
_VERSION = re.compile(r"v?(\d+)\.(\d+)\.\d+")
_INSTANCES_SAMPLED = 20
_UPGRADE = "Install Karpenter v{}.{} or newer, with its CRDs".format(*OLDEST_KARPENTER)


def connection(cluster: ClusterView) -> Findings:
    kube, version = cluster.connection()
    yield ok(f"{kube.server} answers, and runs Kubernetes {version}")


def karpenter(cluster: ClusterView) -> Findings:
    cluster.kube()
    served = cluster.reading("the CRDs", lambda kube: [kind for kind in _KINDS if kube.serves(kind)])()
    missing = [f"karpenter.sh/v1 {kind}" for kind in ("NodePool", "NodeClaim") if kind not in served]
    if not {"EC2NodeClass", _AUTO_MODES_CLASS} & set(served):
        missing.append("karpenter.k8s.aws/v1 EC2NodeClass")
    if missing:
        yield cluster.lacking(f"The cluster does not serve {', '.join(missing)}", _UPGRADE)
        return
    yield ok(f"The cluster serves {', '.join(served)}")
    install = cluster.install.if_known()
    overlays = bool(install and install.overlays)
    if overlays and "NodeOverlay" not in served:
        yield failed(
            "sync runs with --overlays, and NodeOverlay is not served", "Install that CRD, or drop the flag"
        )

    if controllers := cluster.deployments("karpenter", "controller"):
        yield from _controller(controllers[0], overlays)
    elif _AUTO_MODES_CLASS in served:
        yield ok("It has no Karpenter of its own, so this is EKS Auto Mode, which shows no version")
    else:
        yield unknown(
            "No Deployment is named or labelled karpenter, so its version is not known",
            "Check that Karpenter runs, at v{}.{} or newer".format(*OLDEST_KARPENTER),
        )


def _controller(controller: Deployment, overlays: bool) -> Findings:
    # The image comes first, because the label has the chart's version even when the tag is overridden.
    tag = controller.image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    version = _VERSION.match(tag) or _VERSION.match(controller.labels.get("app.kubernetes.io/version", ""))
    if not version:
        yield unknown(
            f"Karpenter's image, {controller.image}, names no version", f"If it is older: {_UPGRADE}"
        )
    elif (int(version[1]), int(version[2])) < OLDEST_KARPENTER:
        yield failed(f"Karpenter is {version[0]}, which is too old", _UPGRADE)
    else:
        yield ok(f"Karpenter is {version[0]}")
    yield (
        ok(controller.readiness)
        if controller.ready
        else failed(controller.readiness, controller.how_to_start)
    )
    gates = controller.setting("--feature-gates", "FEATURE_GATES") or ""
    if overlays and "NodeOverlay=true" not in gates:
        yield failed(
            "sync runs with --overlays, and Karpenter's NodeOverlay feature gate is off",
            "Set settings.featureGates.nodeOverlay=true in Karpenter's chart, or drop the flag",
        )


def name(view: AwsView, cluster: ClusterView) -> Findings:
    """Under a wrong name, the cluster's own instances are taken for another cluster's."""
    cluster.kube()
    ids = _instance_ids(cluster)
    install = cluster.install.if_known()
    names = {"--cluster": cluster.given_name, "sync's cluster name": install.cluster if install else None}
    if not ids:
        yield unknown(
            "No node is an EC2 instance yet, so there is no tag to compare", "Run doctor once one is"
        )
        return
    instances = view.reading("the nodes' instances", lambda: view.ec2().look_up(ids))().values()
    if not instances:
        yield cluster.lacking(
            f"EC2 knows none of the nodes' instances in this account and {view.region}: {some(ids, most=3)}",
            "Check --context, --region and your AWS profile. A ledger serves only its own account and Region",
        )
        return
    tagged = Counter(instance.cluster for instance in instances if instance.cluster)
    sampled = f"{counted(len(instances), 'instance')} of its nodes"
    if not tagged:
        yield warning(
            f"None of {sampled} has a cluster's name in its tags, so any cluster would take them for its own",
            "Tag them eks:eks-cluster-name, or kubernetes.io/cluster/NAME",
        )
        return
    yield ok(f"The tags of {sampled} name {some(f'{tag} ({n})' for tag, n in tagged.most_common())}")
    ((commonest, _),) = tagged.most_common(1)
    for source, given in names.items():
        if given and given != commonest:
            fix = (
                f"Pass --cluster {commonest}"
                if source == "--cluster"
                else f"Set cluster={commonest} in the chart"
            )
            yield failed(f"But {source} is {given}", fix)
    if not any(names.values()):
        yield unknown("There is no name to compare with that", f"Pass --cluster, which should be {commonest}")


def _instance_ids(cluster: ClusterView) -> list[str]:
    """Karpenter's instances are the ones that matter. Before it has any, the other nodes stand in."""

    def first_page(kind: str, part: str) -> list[str]:
        pages = cluster.reading(f"the {kind}s", lambda kube: list(islice(kube.pages(kind), 1)))()
        found = (text for page in pages for item in page.items for text in texts_at(item, part, "providerID"))
        ids = (provider_id.rpartition("/")[2] for provider_id in found)
        return [each for each in ids if each.startswith("i-")][:_INSTANCES_SAMPLED]

    return first_page("NodeClaim", "status") or first_page("Node", "spec")
