import pytest

from harness.processes.kubernetes import api_server
from harness.world import DATA
from tests.system.live import Live, control_plane
from tests.system.live_cloud import LiveWorld


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (DATA / "karpenter/crds").is_dir():
        pytest.skip("Karpenter's CRDs are not in ../shared/data")
    with api_server(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def kube(server):
    yield server
    server.kubectl("delete", "nodepools,nodeclaims,nodeoverlays,daemonsets", "--all", "--timeout=10s")
    server.kubectl("delete", "lease/zonal-ri-sync", "--namespace=kube-system", "--ignore-not-found")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    if not (DATA / "karpenter/crds").is_dir():
        pytest.skip("Karpenter's CRDs are not in ../shared/data")
    with control_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture
def live(plane, sandbox, tmp_path, monkeypatch):
    """A running cluster. Do not ask for `world` too: `live.world` takes its place."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", sandbox.url)
    with Live(plane, LiveWorld(sandbox), tmp_path).running() as cluster:
        yield cluster
