"""A real kube-apiserver with Karpenter's CRDs and the shipped RBAC. No controller runs."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from prometheus_client.parser import text_string_to_metric_families

from harness.processes.tools import environment, eventually, free_port, run, serving
from harness.world import DATA, ROOT

SYNCED = ("nodepools", "nodeclaims", "nodeoverlays", "daemonsets", "ec2nodeclasses", "nodeclasses")


class ApiServer:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.admin = self.kubeconfig("admin", "admin-token")

    def kubeconfig(self, name, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.folder / "apiserver.crt")}
        user = {"tokenFile": str(token)} if isinstance(token, Path) else {"token": token}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def kubectl(self, *arguments, stdin=None):
        return run(
            "kubectl", f"--cache-dir={self.folder}/cache", *arguments, stdin=stdin, KUBECONFIG=self.admin
        )

    def apply(self, *objects):
        self.kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def get(self, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "-ojson", *options))["items"]

    def requests(self, *verbs):
        """How many requests of those verbs it has served for the kinds that sync reads."""
        families = text_string_to_metric_families(self.kubectl("get", "--raw=/metrics"))
        (served,) = (family for family in families if family.name == "apiserver_request")
        return sum(
            sample.value
            for sample in served.samples
            if sample.labels["verb"] in verbs and sample.labels["resource"] in SYNCED
        )

    def ready(self):
        command = ["kubectl", "get", "--raw=/readyz"]
        return not subprocess.run(
            command, env=environment(KUBECONFIG=self.admin), capture_output=True
        ).returncode


def as_options(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


@contextmanager
def api_server(folder, log=None, crds=(DATA / "karpenter/crds",)):
    etcd, peer, port = (free_port() for _ in range(3))
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()
    )
    (folder / "key.pem").write_bytes(key)
    (folder / "tokens.csv").write_text("admin-token,admin,1,system:masters\n")
    store = f"http://127.0.0.1:{etcd}"
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "log-level": "error",
        "unsafe-no-fsync": "true",
    }
    flags = {
        "etcd-servers": store,
        "cert-dir": folder,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "authorization-mode": "RBAC",
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "key.pem",
        "service-account-signing-key-file": folder / "key.pem",
        "service-cluster-ip-range": "10.0.0.0/24",
        "delete-collection-workers": 8,
        "shutdown-watch-termination-grace-period": "1s",
        "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
    }
    with (
        serving(etcd, "etcd", *as_options(etcd_flags), log=log),
        serving(port, "kube-apiserver", "--v=0", *as_options(flags), log=log),
    ):
        server = ApiServer(folder, port)
        eventually(server.ready)
        server.kubectl("create", *(f"--filename={path}" for path in crds))
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        server.kubectl("apply", "--warnings-as-errors", "-k", ROOT / "infra/kubernetes")
        token = server.kubectl(
            "create", "token", "zonal-ri", "--duration=24h", "--namespace=zonal-ri"
        ).strip()
        server.our_token = token
        server.ours = server.kubeconfig("zonal-ri", token)
        yield server
