"""`karpenter watchdog` as a process, under the rights that are shipped."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness.objects import ON_DEMAND, original, types
from harness.processes.tools import environment, stopping
from harness.world import G5, A

pytestmark = pytest.mark.system

G4DN = 0.526


@contextmanager
def watchdog(live):
    token = live.server.kubectl("create", "token", "zonal-ri-watchdog", "--namespace=zonal-ri").strip()
    variables = environment(KUBECONFIG=live.server.kubeconfig("watchdog", token))
    command = (sys.executable, "-m", "zonal_ri", "karpenter", "watchdog", "--after=6s")
    log_file = live.folder / "watchdog.log"
    with log_file.open("w") as log, stopping(subprocess.Popen(command, env=variables, stderr=log)) as process:
        yield process
    assert "error" not in log_file.read_text()


def caps(live):
    generated = [each for each in live.api.list("NodePool") if each["metadata"]["name"] != "gpu"]
    return [each["spec"]["limits"]["cpu"] for each in generated]


def test_caps_lapse_when_sync_is_killed_or_uninstalled_and_reopen_when_it_returns(live):
    live.api.create(original("gpu", ON_DEMAND, types(G5, "g4dn.xlarge")))
    live.world.reserve(3, G5, A)
    sync = live.sync()
    live.until(lambda: caps(live) == ["12"])
    with watchdog(live) as process:
        live.deploy("serve", 1, 2, "8Gi", gpus=1)
        live.until(lambda: live.workloads_are_ready())
        sync.process.kill()
        live.until(lambda: caps(live) == ["4"])

        live.world.ec2.launch(G5, A)
        live.scale("serve", 2)
        live.settle()
        assert (live.bill(), live.pending(), live.evicted()) == (G4DN, [], [])

        sync = live.sync()
        live.until(lambda: caps(live) == ["8"])
        sync.wait_for_passes(2)
        for each in (process, sync.process):
            each.terminate()
        assert process.wait(60) == 0
    assert (caps(live), live.evicted()) == (["4"], [])
