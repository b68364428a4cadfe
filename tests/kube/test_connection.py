"""Reaching an API server: over IPv6, and under a CA as old clusters have it. Every server is on loopback."""

import json
import socket
import ssl
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address
from threading import Thread
from types import SimpleNamespace

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from kubernetes.config import incluster_config

from tests.service.ipv6 import needs_ipv6
from zonal_ri.errors import KubernetesError
from zonal_ri.kube.client import Kube

IPV4 = "127.0.0.1"


@pytest.fixture(autouse=True)
def _strict_as_in_the_image(monkeypatch):
    """urllib3 turns strict X.509 on from Python 3.13."""
    version = max(sys.version_info[:2], (3, 13))
    monkeypatch.setattr("urllib3.util.ssl_.sys", SimpleNamespace(**vars(sys) | {"version_info": version}))


class Authority:
    """Neither it nor what it issues has a key identifier."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = self._write("kubernetes", self._key, x509.BasicConstraints(True, None), days_left=1)

    def issue(self, address, days_left=1):
        """The path of a certificate and its key."""
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        return self._write(f"for {address}", ec.generate_private_key(ec.SECP256R1()), names, days_left)

    def _write(self, name, key, extension, days_left):
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=kubernetes"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=days_left))
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self._key, hashes.SHA256())
        )
        path = self._folder / f"{certificate.serial_number}.pem"
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
        return str(path)


class OneNodePool(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        listing = {"items": [{"metadata": {"name": "gpu"}}], "metadata": {"resourceVersion": "1"}}
        self.wfile.write(json.dumps(listing).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def api_server(address, certificate, clients_ca=None):
    class Server(HTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    if clients_ca:
        context.load_verify_locations(clients_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    with Server((address, 0), OneNodePool) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path / "ca")


@pytest.fixture
def in_a_pod(ca, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("token")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", ca.file)
    monkeypatch.delenv("KUBECONFIG", raising=False)

    def connect(address, port):
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", address)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
        return Kube()

    return connect


def names(kube):
    return [each["metadata"]["name"] for each in kube.list("NodePool")]


@pytest.mark.parametrize("address", [IPV4, pytest.param("::1", marks=needs_ipv6)])
def test_a_pod_reaches_a_cluster_whose_ca_fails_strict_x509(ca, in_a_pod, address):
    with api_server(address, ca.issue(address)) as port:
        kube = in_a_pod(address, port)
        assert names(kube) == ["gpu"]
        with pytest.raises(urllib3.exceptions.SSLError, match="Missing Authority Key Identifier"):
            urllib3.PoolManager(ca_certs=ca.file).request("GET", kube.server, retries=False)


def test_a_kubeconfig_with_a_client_certificate_reaches_it_too(ca, tmp_path):
    ours = ca.issue("127.0.0.2")
    with api_server(IPV4, ca.issue(IPV4), clients_ca=ca.file) as port:
        cluster = {"server": f"https://{IPV4}:{port}", "certificate-authority": ca.file}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"client-certificate": ours, "client-key": ours}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        assert names(Kube(str(path))) == ["gpu"]


@pytest.mark.parametrize("fault", ["another CA", "another address", "expired"])
def test_a_wrong_certificate_is_still_refused(ca, in_a_pod, tmp_path, fault):
    certificate, why = {
        "another CA": (Authority(tmp_path / "other").issue(IPV4), "signature failure"),
        "another address": (ca.issue("127.0.0.2"), "mismatch"),
        "expired": (ca.issue(IPV4, days_left=-1), "has expired"),
    }[fault]
    with api_server(IPV4, certificate) as port, pytest.raises(KubernetesError, match=why):
        names(in_a_pod(IPV4, port))
