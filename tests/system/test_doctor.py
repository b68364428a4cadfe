"""doctor against a real API server, which judges the shipped RBAC, and against the real template."""

import json

import pytest

from harness.objects import ON_DEMAND, original
from harness.templates import synthesize
from harness.world import G5, A
from tests.doctor.installs import SETTINGS, give_sync_a_role, karpenter, shipped
from zonal_ri.doctor import stack
from zonal_ri.sandbox.server import TABLE

pytestmark = pytest.mark.system
OURS = {"name": "zonal-ri", "namespace": "zonal-ri"}


def test_a_healthy_install_has_no_warning_until_a_flag_lacks_its_rights(live, cli):
    def doctor():
        result = cli(
            "doctor", "--table", TABLE, "--kubeconfig", live.server.admin, "--timeout=60s", "-o", "json"
        )
        checks = json.loads(result.out)["checks"]
        return result.status, {each["id"]: each["message"] for each in checks if each["status"] != "ok"}

    live.world.pipeline.show_as_a_stack()
    give_sync_a_role(live.world)
    live.world.reserve(2, G5, A)
    live.api.create(original("gpu", ON_DEMAND))
    live.server.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": OURS, "data": SETTINGS})
    replica = live.sync()
    ours = [each for each in shipped() if each["kind"] == "Deployment"]
    deployments = [karpenter(), *ours]
    for each in deployments:
        each["metadata"].setdefault("namespace", "zonal-ri")
        each["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    live.server.apply(*deployments)
    live.until(live.workloads_are_ready)
    replica.wait_for_passes(1)
    assert doctor() == (0, {})

    ours[0]["spec"]["template"]["spec"]["containers"][0]["args"].append("--refill")
    live.server.apply(ours[0])
    status, faults = doctor()
    assert status == 1
    assert "zonal-ri/zonal-ri may not create Event; create, get, update Lease" in faults["rbac"]


def test_every_part_that_doctor_looks_for_is_in_the_template(tmp_path):
    resources = synthesize(tmp_path)
    listed = [{"LogicalResourceId": name, "PhysicalResourceId": name} for name in resources]
    (table,) = (name for name, each in resources.items() if each["Type"] == "AWS::DynamoDB::Table")
    kinds = {part: resources[name]["Type"] for part, name in stack.parts_beside(table, listed).items()}
    queues = dict.fromkeys((stack.QUEUE, stack.DEAD_LETTERS), "AWS::SQS::Queue")
    assert kinds == queues | dict.fromkeys(stack.RULES, "AWS::Events::Rule")
