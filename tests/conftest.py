import os
from functools import cache

import botocore.session
import pytest
from hypothesis import settings

from harness.world import START, Cli, World
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.server import Sandbox, isolate

# Before anything can make an AWS client.
isolate(os.environ, os.devnull)
del os.environ["ZONAL_RI_TABLE"]
os.environ.update(KUBECONFIG=os.devnull, JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION="1")
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
os.environ["COLUMNS"] = "80"
os.environ["UV_PYTHON_DOWNLOADS"] = "never"

# Each command makes a boto3 session, which would otherwise load the service models from disk again.
botocore.session.create_loader = cache(botocore.session.create_loader)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.skips"]


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(ManualClock(START)) as opened:
        yield opened


@pytest.fixture
def world(sandbox, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", sandbox.url)
    return World(sandbox)


@pytest.fixture
def cli(capsys, tmp_path):
    return Cli(capsys, tmp_path)


@pytest.fixture
def only_we_consolidate(monkeypatch):
    """Keeps the stand-in Karpenter from making its own moves. A long consolidateAfter would hold ours too."""
    monkeypatch.setattr("harness.standin.disruption.Disruption.consolidates", False)
