"""Probes and metrics on either address family. Every server here is on loopback."""

import socket
from http.client import HTTPConnection

import pytest
import yaml
from prometheus_client import CollectorRegistry

from harness.processes.tools import free_port
from harness.world import ROOT
from tests.service.ipv6 import needs_ipv6
from zonal_ri.service.health import Health
from zonal_ri.service.server import address_to_bind, serving


@pytest.mark.parametrize(
    ("host", "client"),
    [
        ("127.0.0.1", "127.0.0.1"),
        pytest.param("::1", "::1", marks=needs_ipv6),
        pytest.param("[::1]", "::1", marks=needs_ipv6),
        # An IPv6 socket that an IPv4 client reaches, as `::` must be on an IPv4 cluster.
        pytest.param("::ffff:127.0.0.1", "127.0.0.1", marks=needs_ipv6),
    ],
)
def test_probes_and_metrics_are_answered(host, client):
    port = free_port()
    with serving(CollectorRegistry(), Health(), host, port):
        for path in ("/healthz", "/readyz", "/metrics"):
            connection = HTTPConnection(client, port)
            connection.request("GET", path)
            assert connection.getresponse().status == 200
            connection.close()


@pytest.mark.parametrize(("kernel_has_ipv6", "address"), [(True, "::"), (False, "0.0.0.0")])
def test_the_deployment_listens_on_every_address_that_the_node_has(monkeypatch, kernel_has_ipv6, address):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: kernel_has_ipv6)
    deployment = yaml.safe_load((ROOT / "infra/kubernetes/deployment.yaml").read_text())
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    (host,) = (each.removeprefix("--host=") for each in arguments if each.startswith("--host="))
    assert address_to_bind(host) == address
    assert address_to_bind("::1") == "::1"
