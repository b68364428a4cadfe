"""A healthy install for a test to break: the sandbox's stack, and the shipped manifests in memory."""

import marshal
from datetime import UTC, datetime, timedelta
from functools import cache

import yaml

from harness.objects import ON_DEMAND, node_claim, node_class, original, owned_by
from harness.standin.api import Client, Store
from harness.standin.memory import small_catalog
from harness.world import G5, ROOT, A
from zonal_ri.doctor import checkup
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.readings import Deadline
from zonal_ri.errors import KubernetesError
from zonal_ri.inputs.opening import choose_inputs
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.karpenter.heartbeat import beat
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.client import attributes_of
from zonal_ri.kube.lease import SYNC, Lease
from zonal_ri.kube.state import ClusterState
from zonal_ri.sandbox.operations import Role
from zonal_ri.sandbox.server import TABLE

ROLE = "arn:aws:iam::123456789012:role/sync"
SETTINGS = {"ZONAL_RI_TABLE": TABLE, "ZONAL_RI_CLUSTER": "prod", "AWS_DEFAULT_REGION": "us-east-1"}


def examine(check, *, table=TABLE, cluster=None, seconds=20, **commitments):
    """Runs one check."""
    deadline = Deadline(seconds)
    options = CommitmentOptions(**commitments)
    inputs = choose_inputs([], options, region=None, now=datetime.now(UTC), note=lambda line: None)
    checks = checkup.checks_of(
        AwsView(table, None, deadline), ClusterView(cluster, None, None, deadline), inputs
    )
    (result,) = checkup.run({check: checks[check]}, deadline)
    return result


def says(check, status, *words, **options):
    result = examine(check, **options)
    assert result.status == status, result
    assert (result.fix is None) == (status == "ok"), result
    for word in words:
        assert word in f"{result.message} {result.fix}", result
    return result


def begin_earlier(world, **duration):
    """Before anything has happened in the account. `catch_up` ends at the real time, which doctor goes by."""
    world.clock.now -= timedelta(**duration)


def catch_up(world, seconds_ago=0):
    world.clock.now = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=seconds_ago)
    world.sweep()


@cache
def _parsed(name):
    return marshal.dumps(
        list(yaml.load_all((ROOT / "infra/kubernetes" / name).read_text(), yaml.CSafeLoader))
    )


def shipped(*components):
    """What `kubectl apply -k` would make of the kustomization, whose patches only append to lists."""
    names = ["rbac.yaml", "deployment.yaml", "watchdog.yaml", *(f"{each}/rbac.yaml" for each in components)]
    objects = [each for name in names for each in marshal.loads(_parsed(name))]
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    for component in components:
        for patch in marshal.loads(_parsed(f"{component}/kustomization.yaml"))[0]["patches"]:
            for operation in yaml.load(patch["patch"], yaml.CSafeLoader):
                target = by_name[patch["target"]["kind"], patch["target"]["name"]]
                for step in operation["path"].split("/")[1:-1]:
                    target = target[int(step) if step.isdigit() else step]
                target.append(operation["value"])
    return objects


def granted(objects, account):
    """Each (verb, group, resource, name) that the account's bindings give."""
    roles = {
        each["roleRef"]["name"]
        for each in objects
        if each["kind"] == "ClusterRoleBinding" and each["subjects"][0]["name"] == account
    }
    return {
        (verb, group, resource, name)
        for role in objects
        if role["kind"] == "ClusterRole" and role["metadata"]["name"] in roles
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }


def as_granted(right):
    asked = attributes_of(right)
    return (
        asked["verb"],
        asked["group"],
        f"{asked['resource']}/{asked['subresource']}".rstrip("/"),
        asked["name"],
    )


def karpenter(image="karpenter/controller:1.13.0", **variables):
    labels = {"app.kubernetes.io/name": "karpenter"}
    env = [{"name": name, "value": value} for name, value in variables.items()]
    pod = {"containers": [{"name": "controller", "image": image, "env": env}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "karpenter", "namespace": "kube-system", "labels": labels},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def give_sync_a_role(world):
    world.sandbox.operations.roles[ROLE] = Role(["*"])
    world.sandbox.operations.pod_identities["prod", "zonal-ri", "zonal-ri"] = ROLE


class Cluster(Client):
    """It is also the `time` of the leader's check: while that sleeps, `meanwhile` runs."""

    def __init__(self, world, monkeypatch):
        self.world = world
        self.store = Store(world.clock)
        super().__init__(self.store)
        self.unserved = {"NodeClass", "CapacityBuffer"}
        self.forbidden = set()
        self.seconds = 0
        self.lease = Lease(Client(self.store), SYNC)
        self.meanwhile = self.finish_a_pass
        monkeypatch.setattr("zonal_ri.kube.client.Kube", lambda kubeconfig, context: self)
        monkeypatch.setattr("zonal_ri.doctor.sync.time", self)

        self.install()
        self.put(karpenter() | {"status": {"readyReplicas": 1}})
        self.put(node_class())
        self.put(original("gpu", ON_DEMAND))
        self.lease.contend()
        give_sync_a_role(world)

    def install(self, *components):
        for each in shipped(*components):
            each["metadata"]["namespace"] = "zonal-ri"
            if each["kind"] == "Deployment":
                each["status"] = {"readyReplicas": each["spec"]["replicas"]}
            self.put(each)
        self.configure()

    def configure(self, **settings):
        metadata = {"name": "zonal-ri", "namespace": "zonal-ri"}
        self.put({"kind": "ConfigMap", "metadata": metadata, "data": SETTINGS | settings})

    def put(self, manifest):
        self.drop(manifest["kind"], manifest["metadata"]["name"])
        self.store.create(manifest)

    def drop(self, kind, name):
        if current := self.store.get(kind, name):
            self.store.remove(current)

    def add_flags(self, *flags):
        deployment = self.get("Deployment", "zonal-ri")
        deployment["spec"]["template"]["spec"]["containers"][0]["args"] += flags
        self.put(deployment)

    def set_ready(self, name, replicas):
        self.put(self.get("Deployment", name) | {"status": {"readyReplicas": replicas}})

    def add_node(self, tags=None, instance_id=None):
        instance_id = instance_id or self.world.ec2.launch(
            G5, A, tags=owned_by("gpu") if tags is None else tags
        )
        self.put(node_claim(instance_id, nodepool="gpu", status={"providerID": f"aws:///{A}/{instance_id}"}))

    def sync(self):
        syncer = Syncer(ClusterState(Client(self.store)), self.world.clock, timedelta(), dry_run=False)
        return syncer.sync("prod", small_catalog(), self.world.ledger.snapshot, overlays=False)

    def finish_a_pass(self, not_set=()):
        beat(self.lease, not_set)
        self.lease.contend()

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds
        self.meanwhile()

    def version(self):
        return "v1.34.0"

    def serves(self, kind):
        return kind not in self.unserved

    def list(self, kind, selector=None):
        self._require(kind)
        return super().list(kind, selector)

    def pages(self, kind, fields=None):
        for page in super().pages(kind):
            named = [
                each for each in page.items if fields in (None, f"metadata.name={each['metadata']['name']}")
            ]
            yield page._replace(items=named)

    def allows(self, namespace, account, right):
        self._require("SubjectAccessReview")
        rbac = self.store.list("ClusterRole") + self.store.list("ClusterRoleBinding")
        return as_granted(right) in granted(rbac, account)

    def _require(self, kind):
        if kind in self.forbidden:
            raise KubernetesError(f"cannot use {kind}: it is forbidden", 403)
