"""`consolidate --apply` on a live cluster, with only the rights of infra/kubernetes/apply."""

import json
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from harness.world import ROOT
from tests.system.live_api import racing
from zonal_ri.accounting.times import iso
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.sandbox.server import TABLE

AFTER = "2s"  # with 0s, Karpenter would not look at the last pod event


@contextmanager
def karpenter_waiting(live):
    """Each NodeClaim's last pod event is tomorrow. Karpenter waits for that, and we take it for no event."""
    tomorrow = {"lastPodEventTime": iso(datetime.now(UTC).replace(microsecond=0) + timedelta(days=1))}

    def postdate():
        for claim in live.api.list("NodeClaim"):
            if not tomorrow.items() <= claim.get("status", {}).items():
                with racing():
                    live.api.patch_status(claim, tomorrow)

    with live.threads.repeating(postdate, 0.3):
        yield


def apply_command(live):
    server = live.server
    server.kubectl("apply", "--warnings-as-errors", "-k", ROOT / "infra/kubernetes/apply")
    token = server.kubectl("create", "token", "zonal-ri-apply", "--namespace=zonal-ri").strip()
    return [
        *(sys.executable, "-m", "zonal_ri", "consolidate", "--apply", "--time-limit=3s", "--timeout=90s"),
        *("--kubeconfig", server.kubeconfig("apply", token), "--table", TABLE, "-f", live.catalog_path),
    ]


def marked(live):
    objects = live.api.list("Node") + live.api.list("NodeClaim")
    return [
        each["metadata"]["name"]
        for each in objects
        if "zonal-ri/apply" in json.dumps([each["metadata"].get("annotations"), each["spec"]])
        or DO_NOT_DISRUPT in each["metadata"].get("annotations", {})
    ]
