"""The package as users install it, away from the checkout."""

import json
import sys

import pytest

from harness.objects import catalog, gpu_claim
from harness.processes.tools import run
from harness.world import G5, ROOT, A

pytestmark = pytest.mark.system
UV = (sys.executable, "-m", "uv", "--quiet")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_report_and_place_run_on_the_base_install_and_demo_with_its_extra(source, world, cli, tmp_path):
    url = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*UV, "build", "--wheel", f"--out-dir={tmp_path}")
        url = next(tmp_path.glob("*.whl")).as_uri()
    venv = tmp_path / "venv"
    run(*UV, "venv", f"--python={sys.executable}", venv)
    install = (*UV, "pip", "install", f"--python={venv}", f"--constraint={ROOT}/requirements/app.txt")

    run(*install, f"zonal-ri @ {url}", cwd=tmp_path)
    world.ec2.buy(G5, A, 2)
    report = run(venv / "bin/zonal-ri", "report", "-o", "json", "-f", cli.save(world.exports()), cwd=tmp_path)
    assert json.loads(report)["pools"][0]["available"] == 2
    files = cli.save([*world.exports(), *catalog(), gpu_claim("c")])
    assert "1 of 1 launches fill an RI" in run(venv / "bin/zonal-ri", "place", "-f", files, cwd=tmp_path)

    run(*install, f"zonal-ri[demo] @ {url}", cwd=tmp_path)
    assert "The next sweep notices" in run(venv / "bin/zonal-ri", "demo", cwd=tmp_path)
