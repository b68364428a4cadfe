"""The synthesized template under the linters, and the real bundle under SAM's runtime emulator."""

import json
import urllib.request

import pytest

from harness.processes.tools import ARCHITECTURE, TOOLS, free_port, run, serving
from harness.world import ROOT
from zonal_ri.sandbox.account import populate

pytestmark = pytest.mark.system
CDK = ("cdk", "--no-notices", f"--context=architecture={ARCHITECTURE}")


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    """Synthesis fails if cdk-nag finds anything."""
    folder = tmp_path_factory.mktemp("cdk")
    run(*CDK, "synth", "--quiet", f"--output={folder}", CDK_HOME=str(folder / "home"))
    return folder


@pytest.mark.parametrize(
    "region", ["us-east-1", "cn-north-1", "cn-northwest-1", "us-gov-east-1", "us-gov-west-1"]
)
def test_the_linters_accept_the_template(assembly, region):
    """cfn-lint holds it against the resource types and properties that this Region has."""
    template = assembly / "ZonalRi.template.json"
    options = ("--ignore-checks=W3005", f"--regions={region}", f"--template={template}")
    assert run(TOOLS / "sam/bin/cfn-lint", *options) == ""


def test_the_linter_accepts_the_read_role_in_each_partition():
    options = ("--template=infra/stackset/read-role.yaml", "--regions=us-east-1,cn-north-1,us-gov-west-1")
    assert run(TOOLS / "sam/bin/cfn-lint", *options, "--include-checks=I") == ""


def test_the_default_bundle_is_precompiled_for_arm64(tmp_path):
    run("cdk", "--no-notices", "synth", "--quiet", f"--output={tmp_path}", CDK_HOME=str(tmp_path / "home"))
    assert list(tmp_path.glob("asset.*/pydantic_core/*cpython-313-aarch64*.so"))
    assert list(tmp_path.glob("asset.*/zonal_ri/handlers/__pycache__/sweep.cpython-313.pyc"))


def test_every_sample_runs_under_the_runtime_emulator(assembly, world):
    populate(world.sandbox.organization)
    resources = json.loads((assembly / "ZonalRi.template.json").read_text())["Resources"]
    overrides = json.loads((ROOT / "infra/sam-env.json").read_text())["Parameters"]
    emulator = next(TOOLS.glob(f"sam/lib/*/site-packages/samcli/local/rapid/aws-lambda-rie-{ARCHITECTURE}"))
    emulator.chmod(0o755)
    samples = sorted((ROOT / "events").glob("*.json"))
    changes = [path for path in samples if path.name.startswith(("instance-", "sqs-"))]
    results = {}
    for name, paths in {"Sweep": set(samples) - set(changes), "InstanceChange": changes}.items():
        function, port = resources[name], free_port()
        declared = function["Properties"]["Environment"]["Variables"]
        assert overrides.keys() <= declared.keys()  # SAM overrides only these
        with serving(
            port,
            emulator,
            f"--runtime-interface-emulator-address=127.0.0.1:{port}",
            f"--runtime-api-address=127.0.0.1:{free_port()}",
            *(TOOLS / "sam/bin/python", "-m", "awslambdaric", function["Properties"]["Handler"]),
            cwd=assembly / function["Metadata"]["aws:asset:path"],
            **declared | overrides | {"AWS_ENDPOINT_URL": world.sandbox.url},
        ):
            for path in paths:
                url = f"http://127.0.0.1:{port}/2015-03-31/functions/function/invocations"
                results[path.stem] = json.load(urllib.request.urlopen(url, path.read_bytes()))
    assert not [name for name, result in results.items() if "errorType" in result], results
    assert results["empty"] == {"pools": 2, "available": 3, "superseded": False}
    assert results["instance-running"]["recounted"] == ["us-east-1a/g5.xlarge/linux-unix/default"]
    assert results["sqs-batch"] == {"batchItemFailures": []}
