"""The words and options of `consolidate`, with and without --apply."""

import io
import time

import pytest

from harness import objects
from harness.standin.memory import PRICES
from tests.karpenter.applying import RIS, idle_slot
from zonal_ri.cli import consolidate
from zonal_ri.kube.cluster import KINDS


@pytest.fixture
def files():
    return [RIS, objects.catalog({name: PRICES[name] for name in ("c6a.large", "m5.xlarge")})]


@pytest.fixture
def cluster(monkeypatch):
    cluster = idle_slot()
    monkeypatch.setattr(consolidate, "open_cluster", lambda *_: cluster.api)
    monkeypatch.setattr(time, "sleep", lambda seconds: cluster.run(10 * seconds))
    return cluster


def test_advice_shows_each_launchs_pool_and_price_and_changes_nothing(cli, cluster, files):
    shown = cli("consolidate", *files, [each for kind in KINDS for each in cluster.api.list(kind)]).out
    assert "$0.0000 an hour in RI pool us-east-1a/m5.xlarge/linux-unix/default" in shown
    assert "will not follow the plan unaided" in " ".join(shown.split())
    assert cluster.api.writes == []


@pytest.mark.parametrize(("answer", "status", "bill"), [("y\n", 0, 0), ("\n", 1, 0.153), ("", 1, 0.153)])
def test_it_shows_the_plan_and_asks(cli, cluster, files, monkeypatch, answer, status, bill):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    result = cli("consolidate", "--apply", *files)
    assert (result.status, cluster.bill()) == (status, bill)
    assert "Move 1 saves $0.1530" in result.out
    assert "Saving planned: $0.1530" in result.out
    assert f"Saving reached: ${0.153 - bill:.4f}" in result.out


def test_json_is_the_plan_and_what_came_of_it(cli, cluster, files):
    result = cli.json("consolidate", "--apply", "--yes", *files)
    assert result["hourly_cost_after"] == 0
    assert result["applied"] == {
        "moves_made": 1,
        "plans": 1,
        "hourly_saving_planned": 0.153,
        "hourly_saving_reached": 0.153,
        "hourly_cost_reached": 0,
        "stopped": None,
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--yes"], "no --apply was given"),
        (["--apply", "-o", "json"], "add --yes"),
        (["--apply", "--timeout", "0s"], "above 0"),
        (["--apply", "--at", "2026-01-01", RIS], "takes no --at"),
        (["--apply", objects.node_class()], "reads the live cluster"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, arguments, cause):
    result = cli("consolidate", *arguments)
    assert result.status == 2
    assert cause in result.err
