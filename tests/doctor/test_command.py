import json
import socket
import sys
import time

import pytest

from harness.objects import owned_by
from harness.world import ROOT
from tests.doctor.installs import says
from zonal_ri.sandbox.server import TABLE

DOCTOR = ("doctor", "--table", TABLE, "--timeout", "30s")


def statuses(result):
    return {check["id"]: check["status"] for check in json.loads(result.out)["checks"]}


def test_a_healthy_install_passes_with_no_warning_and_is_only_read(stack, cluster, gate, cli):
    cluster.add_node()
    stack.reserve(2)
    cluster.sync()
    gate.calls.clear()

    result = cli(*DOCTOR, "-o", "json")

    checks = result.json["checks"]
    assert [check for check in checks if (check["status"], check["fix"]) != ("ok", None)] == []
    assert {tuple(check) for check in checks} == {("id", "status", "message", "fix")}
    assert result.err == ""
    assert cluster.writes == []
    reads = ("Describe", "Get", "List", "Query", "Simulate", "GET ", "POST /Describe")
    assert [call for call in gate.calls if not call.startswith(reads)] == []
    manual = (ROOT / "docs/runbook.md").read_text()
    assert [check["id"] for check in checks if f"| `{check['id']}` |" not in manual] == []


def test_a_failure_exits_1_and_reads_at_80_columns_with_a_users_text_as_text(stack, cluster, cli):
    cluster.add_node(tags=owned_by("gpu", "[red]\x9b2J"))
    result = cli(*DOCTOR)
    assert result.status == 1
    assert "failed   cluster-name  The tags of 1 instance of its nodes name [red]\\x9b2J" in result.out
    assert "unknown  count         Not checked: see ledger." in result.out
    assert "\x9b" not in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_without_the_extra_the_stack_is_still_checked(stack, cli, monkeypatch):
    stack.reserve(2)
    monkeypatch.delitem(sys.modules, "zonal_ri.kube.client")
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    result = cli(*DOCTOR, "-o", "json")
    assert result.status == 0
    assert list(statuses(result).values()) == ["ok"] * 10 + ["unknown"] * 9
    assert "pip install 'zonal-ri[karpenter]'" in result.out


def test_endpoints_that_hang_cost_one_timeout_in_all(cli, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        config = {
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "contexts": [{"name": "x", "context": {"cluster": "c"}}],
            "current-context": "x",
        }
        began = time.monotonic()
        result = cli(
            "doctor", "--table", TABLE, "--kubeconfig", cli.save(config), "--timeout=0.3s", "-o", "json"
        )
        assert time.monotonic() - began < 3
    assert (result.status, set(statuses(result).values())) == (0, {"unknown"})
    assert "within 0.3 s" in result.out


def test_an_answer_that_was_not_foreseen_spoils_only_its_check(cluster):
    cluster.put({"kind": "Deployment", "metadata": cluster.get("Deployment", "karpenter")["metadata"]})
    says("karpenter", "unknown", "The cluster serves NodePool", "did not expect: KeyError")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--table=a b", "not a DynamoDB table name"),
        ("--cluster= ", "--cluster is empty"),
        ("--timeout=soon", "not a duration"),
        ("--timeout=0", "more than 0s"),
        ("--no-sharing=me", "--no-sharing"),
    ],
)
def test_bad_input_gets_one_line(cli, flag, cause):
    cli("doctor", flag).refused(cause)
