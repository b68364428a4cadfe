"""A cluster that runs: a real control plane, stand-in kubelets, the sandbox for AWS, and Karpenter."""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.objects import GPU
from harness.processes.kubernetes import ApiServer, api_server, as_options
from harness.processes.replicas import replica
from harness.processes.tools import environment, eventually, stopping
from tests.system import live_recordings
from tests.system.kubelets import Kubelets
from tests.system.live_api import Api, holds, is_deleting, name_of, path
from tests.system.live_cloud import CLUSTER, save_catalog
from tests.system.live_karpenter import Controller
from tests.system.live_threads import Threads
from zonal_ri.scheduling import Catalog

CONTROLLERS = (
    *("deployment", "replicaset", "daemonset", "statefulset", "job"),
    *("disruption", "garbagecollector", "namespace", "nodelifecycle", "persistentvolume-binder"),
)


@dataclass
class ControlPlane:
    """What is slow to start, and so is shared by every test."""

    server: ApiServer
    catalog_path: Path
    catalog: Catalog


@contextmanager
def control_plane(folder):
    with ExitStack() as stack:
        log = stack.enter_context((folder / "control-plane.log").open("w"))
        server = stack.enter_context(api_server(folder, log, Controller.crds(folder)))
        # Tests run sync as a process, so its own pods would only be in the way.
        server.kubectl("delete", "deployments,poddisruptionbudgets", "--namespace=zonal-ri", "--all")
        common = {
            "kubeconfig": server.admin,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
        }
        # Our kubelets send no heartbeats.
        manager = {"controllers": ",".join(CONTROLLERS), "node-monitor-grace-period": "24h"}
        for program, flags in (("kube-scheduler", common), ("kube-controller-manager", common | manager)):
            process = subprocess.Popen([program, *as_options(flags)], env=environment(), stderr=log)
            stack.enter_context(stopping(process))
        catalog_path = save_catalog(folder / "catalog.json")
        yield ControlPlane(server, catalog_path, Catalog.from_files(catalog_path))


class Live:
    """One test's cluster. It starts with the node class `default`, and with no NodePool, node or RI."""

    def __init__(self, plane, world, folder, name=CLUSTER):
        self.name = name
        self.server = plane.server
        self.catalog_path = plane.catalog_path
        self.catalog = plane.catalog
        self.folder = folder
        self.api = Api(plane.server.admin)
        self.world = world
        self.threads = Threads()
        self.kubelets = Kubelets(self.api, self.world.ec2)
        self.karpenter = Controller(self)
        self._running_karpenter = ExitStack()
        self._karpenter_is_stopped = False
        self._replicas = ExitStack()

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            stack.callback(self.api.empty, keep=self.api.shared_objects())
            stack.enter_context(self.threads.repeating(self.world.keep_ledger_current, 0.1))
            stack.enter_context(self.kubelets.running(self.threads))
            stack.enter_context(self._running_karpenter)
            stack.enter_context(self._replicas)
            self.karpenter.add_node_class()
            self._running_karpenter.enter_context(self.karpenter.running())
            yield self
            self.threads.check()

    @contextmanager
    def without_karpenter(self):
        """It is stopped, and afterwards starts again with no memory."""
        self._running_karpenter.close()
        self._karpenter_is_stopped = True
        yield
        self._karpenter_is_stopped = False
        self._running_karpenter.enter_context(self.karpenter.running())

    def load(self, name, budget="100%", consolidate_after=None):
        """None keeps what was recorded. A long `consolidate_after` keeps Karpenter out of a test's way."""
        live_recordings.load(self, name, budget, consolidate_after)

    def deploy(self, name, replicas, cpu="500m", memory="1Gi", *, gpus=0, annotations=None, **pod_spec):
        """A Deployment whose pods have the label `app: NAME`."""
        resources = {"requests": {"cpu": str(cpu), "memory": memory}}
        if gpus:
            resources["limits"] = {GPU: str(gpus)}
            pod_spec.setdefault("tolerations", [{"key": GPU, "operator": "Exists"}])
        spec = {"containers": [{"name": "c", "image": "none", "resources": resources}]} | pod_spec
        self.api.add(live_recordings.workload("Deployment", name, replicas, {"app": name}, spec, annotations))

    def scale(self, name, replicas):
        self.api.send("PATCH", path("Deployment", "default", name), {"spec": {"replicas": replicas}})

    def sync(self, *flags, kubeconfig=None, **variables):
        """A running replica of `karpenter sync`. It stops with the test, or at the end of a `with`."""
        arguments = (f"--cluster={self.name}", "-f", self.catalog_path, *flags)
        starting = replica(self.folder, kubeconfig or self.server.ours, *arguments, **variables)
        return self._replicas.enter_context(starting)

    def no_capacity(self, instance_type, zone):
        self.world.api.launcher.sold_out.add((instance_type, zone))

    def bill(self):
        """On-Demand USD an hour."""
        return self.world.bill()

    def pending(self):
        """The names of the pods that are not running yet."""
        pods = self.api.list("Pod")
        return [name_of(pod) for pod in pods if pod["status"]["phase"] == "Pending" and not is_deleting(pod)]

    def evicted(self):
        """The names of the pods that were evicted, or deleted with their node, less DaemonSets' pods."""
        return [name_of(pod) for pod in list(self.kubelets.evicted.values())]

    def until(self, check, seconds=None):
        """Like `eventually`, but it fails at once, with the cause, if a part of the cluster has failed."""
        patience = seconds or (300 if self.karpenter.is_real else 120)
        return eventually(lambda: self.threads.check() or check(), patience)

    def settle(self, quiet=None, *, pending=False):
        """Waits until every pod runs, unless some may stay `pending`, and nothing has changed for a while."""
        last_seen = None
        since = 0

        def is_quiet():
            nonlocal last_seen, since
            if not self._karpenter_is_stopped:
                self.karpenter.catch_up()
            seen = self._fingerprint()
            if seen != last_seen or not (pending or self._is_at_rest()):
                last_seen = seen
                since = time.monotonic()
            time.sleep(0.2)
            return time.monotonic() - since > (quiet or self.karpenter.quiet_seconds)

        self.until(is_quiet, 900 if self.karpenter.is_real else 180)
        if self.world.reconciling:
            self.world.deliver()

    def workloads_are_ready(self):
        for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
            for item in self.api.every(kind):
                status = item["status"]
                counts = {status.get("replicas", 0), status.get("readyReplicas", 0)}
                if counts != {item["spec"]["replicas"]}:
                    return False
        return True

    def _is_at_rest(self):
        claims = self.kubelets.seen("NodeClaim")
        return all(holds(claim, "Initialized") for claim in claims) and self.workloads_are_ready()

    def _fingerprint(self):
        objects = [item for kind in ("Pod", "Node", "NodeClaim") for item in self.kubelets.seen(kind)]
        return (
            {item["metadata"]["uid"]: (item["spec"], is_deleting(item)) for item in objects},
            {name_of(nodepool): nodepool["spec"] for nodepool in self.api.list("NodePool")},
            len(self.world.running()),
        )
