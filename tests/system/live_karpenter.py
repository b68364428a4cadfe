"""Karpenter: the real controller when ZONAL_RI_KARPENTER names one, and otherwise our stand-in."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from harness.processes.tools import eventually, free_port, listening, stopping
from harness.standin import Karpenter, disruption
from harness.world import DATA
from tests.system.kubelets import true_since_now
from tests.system.live_api import holds
from tests.system.live_cloud import ZONES, Cloud
from zonal_ri.sandbox import network
from zonal_ri.sandbox.ec2 import REGION, ZONE_IDS
from zonal_ri.sandbox.server import client_environment

BINARY = os.environ.get("ZONAL_RI_KARPENTER")

# The stand-in waits a tenth as long as Karpenter does. A fast clock would not do, because it compares its
# clock with the API server's timestamps.
SHORT_WAITS = {
    "_POLL": timedelta(seconds=1),
    "_VALIDATE_AFTER": timedelta(seconds=1.5),
    "_NOMINATED_FOR": timedelta(seconds=2),
}

NODE_CLASS = {
    "apiVersion": "karpenter.k8s.aws/v1",
    "kind": "EC2NodeClass",
    "metadata": {"name": "default"},
    "spec": {
        "amiFamily": "AL2023",
        "amiSelectorTerms": [{"id": network.IMAGE}],
        "instanceProfile": "node",
        "securityGroupSelectorTerms": [{"id": network.SECURITY_GROUP}],
        "subnetSelectorTerms": [{"id": network.subnet_in(zone)} for zone in ZONES],
    },
}
NODE_CLASS_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "ec2nodeclasses.karpenter.k8s.aws"},
    "spec": {
        "group": "karpenter.k8s.aws",
        "scope": "Cluster",
        "names": {"kind": "EC2NodeClass", "plural": "ec2nodeclasses"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def refuse_a_shared_network():
    """The controller serves metrics and health on every interface, and has no setting to prevent it."""
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.fail(
            f"the real Karpenter would listen on {', '.join(others)}: "
            "run pytest in a network namespace that has only loopback (see docs/testing.md)",
            pytrace=False,
        )


class RealKarpenter:
    is_real = True
    # It leaves a new pod's node alone for 20 s, looks every 10 s, and waits 15 s before it acts.
    quiet_seconds = 50

    def __init__(self, live):
        self._live = live

    @staticmethod
    def crds(folder):
        refuse_a_shared_network()
        if not (crds := os.environ.get("ZONAL_RI_KARPENTER_CRDS")):
            pytest.fail("set ZONAL_RI_KARPENTER_CRDS to the folder of that controller's CRDs", pytrace=False)
        return [Path(crds)]

    def add_node_class(self):
        self._live.api.create(NODE_CLASS)

    @contextmanager
    def running(self):
        refuse_a_shared_network()
        live = self._live
        health_port = free_port()
        # It inherits nothing, so no profile, proxy or endpoint of the user's can reach it.
        settings = client_environment(live.world.sandbox.url) | {
            "AWS_REGION": REGION,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "KUBECONFIG": live.server.admin,
            "CLUSTER_NAME": live.name,
            "CLUSTER_ENDPOINT": live.server.url,
            "ISOLATED_VPC": "true",  # it then calls neither IAM nor the Price List API
            "DISABLE_LEADER_ELECTION": "true",
            "FEATURE_GATES": "NodeOverlay=true",
            "HEALTH_PROBE_PORT": str(health_port),
            "METRICS_PORT": str(free_port()),
        }
        log_file = live.folder / "karpenter.log"
        with (
            log_file.open("a") as log,
            stopping(subprocess.Popen([BINARY], env=settings, stdout=log, stderr=log)) as self._process,
        ):
            eventually(lambda: self.catch_up() or listening(health_port))
            eventually(lambda: self.catch_up() or holds(live.api.get("EC2NodeClass", "default"), "Ready"))
            yield

    def catch_up(self):
        """It gives no sign of having looked at the cluster, so this can check only that it lives."""
        assert self._process.poll() is None, (self._live.folder / "karpenter.log").read_text()[-3000:]


class StandIn:
    is_real = False
    quiet_seconds = 5

    def __init__(self, live):
        self._live = live
        self._steps = 0

    @staticmethod
    def crds(folder):
        (path := folder / "ec2nodeclasses.json").write_text(json.dumps(NODE_CLASS_CRD))
        return [DATA / "karpenter/crds", path]

    def add_node_class(self):
        amd64 = {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]}
        status = {
            "amis": [{"id": network.IMAGE, "requirements": [amd64]}],
            "subnets": [
                {"id": network.subnet_in(zone), "zone": zone, "zoneID": ZONE_IDS[zone]} for zone in ZONES
            ],
            "conditions": true_since_now("Ready"),
        }
        self._live.api.patch_status(self._live.api.create(NODE_CLASS), status)

    @contextmanager
    def running(self):
        live = self._live
        karpenter = Karpenter(live.api, Cloud(live.world, live.name), live.catalog, live.world.clock)

        def step():
            karpenter.step()
            self._steps += 1

        with mock.patch.multiple(disruption, **SHORT_WAITS), live.threads.repeating(step, 0.25):
            yield

    def catch_up(self):
        """Waits until it has looked at the cluster as it is now, and acted, however busy the machine is."""
        enough = self._steps + 3
        self._live.until(lambda: self._steps >= enough)


Controller = RealKarpenter if BINARY else StandIn
