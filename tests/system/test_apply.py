"""`consolidate --apply` under the real scheduler, with only the rights of infra/kubernetes/apply."""

import json
import signal
import subprocess

import pytest

from harness.processes.tools import environment, stopping
from harness.world import ROOT, A
from tests.system.applying import AFTER, apply_command, karpenter_waiting, marked

pytestmark = pytest.mark.system


@pytest.fixture
def command(live):
    with karpenter_waiting(live):
        yield apply_command(live)


def attempt(command, answer=""):
    return subprocess.run(command, cwd=ROOT, env=environment(), input=answer, capture_output=True, text=True)


def open_budgets(live):
    patch = {"spec": {"disruption": {"budgets": [{"nodes": "100%"}]}}}
    for nodepool in live.api.list("NodePool"):
        live.api.patch("NodePool", nodepool["metadata"]["name"], patch)


@pytest.mark.parametrize("name", ["twenty-nodes", "gpu"])
def test_a_recorded_cluster_reaches_its_planned_cost_once_its_budgets_are_opened(live, command, name):
    live.load(name, budget=None, consolidate_after=AFTER)
    refused = attempt([*command, "--yes"])
    assert refused.returncode == 1
    assert "allows 0 nodes" in refused.stderr
    assert (live.evicted(), marked(live)) == ([], [])

    open_budgets(live)
    done = attempt([*command, "--yes", "-o", "json"])
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    live.settle(quiet=1)
    assert plan["hourly_cost_after"] < plan["hourly_cost_before"] * 0.75
    assert live.bill() == pytest.approx(plan["hourly_cost_after"])
    assert plan["applied"]["hourly_saving_reached"] == pytest.approx(plan["hourly_saving"])
    assert (len(live.evicted()), live.pending(), marked(live)) == (plan["evictions"], [], [])


def test_a_sigterm_undoes_a_move_and_the_next_run_puts_a_killed_one_right(live, command):
    live.load("stuck", consolidate_after=AFTER)
    before = live.bill()
    instances = len(live.world.running())
    live.kubelets.registering = False  # so that each signal finds the run waiting for its launch

    def interrupted_by(number):
        with stopping(subprocess.Popen([*command, "--yes"], cwd=ROOT, env=environment())) as process:
            live.until(lambda: len(live.world.running()) > instances and marked(live))
            process.send_signal(number)
            return process.wait(60)

    assert interrupted_by(signal.SIGTERM) == 130
    live.until(lambda: len(live.world.running()) == instances and not marked(live))
    assert (live.bill(), live.evicted()) == (before, [])

    assert interrupted_by(signal.SIGKILL) == -signal.SIGKILL
    live.kubelets.registering = True
    done = attempt(command, "y\n")
    assert done.returncode == 0, done.stderr
    assert "Left by an earlier run" in done.stderr
    live.settle(quiet=1)
    assert (live.bill(), live.pending(), marked(live)) == (0, [], [])


def test_the_next_run_finishes_a_drain_that_was_killed(live, command):
    live.load("stuck", consolidate_after=AFTER)
    live.sync()
    with stopping(subprocess.Popen([*command, "--yes"], cwd=ROOT, env=environment())) as process:
        live.until(live.evicted)
        process.kill()
    assert marked(live)

    done = attempt([*command, "--yes"])
    assert done.returncode == 0, done.stderr
    live.settle(quiet=1)
    assert (live.bill(), live.pending(), marked(live)) == (0, [], [])


def test_with_no_capacity_for_the_slots_it_plans_afresh_without_them(live, command):
    live.load("stuck", consolidate_after=AFTER)
    live.no_capacity("m5.2xlarge", A)
    done = attempt([*command, "--yes", "-o", "json"])
    assert done.returncode == 0, done.stderr
    applied = json.loads(done.stdout)["applied"]
    live.settle(quiet=1)
    assert applied["plans"] == 2
    assert 0 < live.bill() == pytest.approx(applied["hourly_cost_reached"])
    assert live.bill() < 1.224
    assert (len(live.evicted()), live.pending(), marked(live)) == (20, [], [])
