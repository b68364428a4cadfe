"""The live cluster itself. Other tests believe its bill and its count of evictions."""

import json

import pytest

from harness.world import DATA
from tests.system.kubelets import is_daemon
from tests.system.live_api import name_of

pytestmark = pytest.mark.system


def placement(pods):
    return {name_of(pod): pod["spec"].get("nodeName") for pod in pods if not is_daemon(pod)}


@pytest.mark.parametrize(("name", "bill"), [("stuck", 1.224), ("gpu", 8.764), ("twenty-nodes", 3.06)])
def test_a_recording_comes_to_life_as_it_was_and_an_evicted_pod_returns(live, name, bill):
    items = json.loads((DATA / "karpenter/recorded" / name / "cluster.json").read_text())["items"]
    recorded = [item for item in items if item["kind"] == "Pod"]
    live.load(name, consolidate_after="1h")
    live.settle()
    pods = live.api.list("Pod")
    assert placement(pods) == placement(recorded)
    assert (len(pods), live.bill(), live.evicted()) == (len(recorded), bill, [])

    pod = next(pod for pod in pods if not is_daemon(pod))
    live.api.evict("default", name_of(pod), pod["metadata"]["uid"])
    live.settle(quiet=1)
    assert (len(live.api.list("Pod")), live.pending(), live.evicted()) == (len(recorded), [], [name_of(pod)])
