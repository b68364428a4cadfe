"""The controller's loop: NodePool hashes, then NodeClaims, then provisioning, then disruption."""

import json
import zlib
from datetime import timedelta

from harness.standin.disruption import Disruption
from harness.standin.lifecycle import Lifecycle, unless_overtaken
from harness.standin.offerings import Market
from harness.standin.packing import Packing
from harness.standin.view import HASH, HASH_VERSION, Reader, read_view

# Pending pods are gathered until none has come for a second, or for ten seconds in all.
_BATCH_IDLE = timedelta(seconds=1)
_BATCH_LONGEST = timedelta(seconds=10)


class Karpenter:
    """`api` is a `Kube` with `update_status`. `cloud` has `launch` and `terminate`."""

    def __init__(self, api, cloud, catalog, clock, cluster="prod"):
        self._api = api
        self._clock = clock
        self._reader = Reader(api)
        self._view = None
        self._market = Market(catalog)
        self._lifecycle = Lifecycle(api, cloud, self._market, cluster)
        self._disruption = Disruption(api, self._market)
        self._hashes = {}  # by the template's text
        self._nodepools_seen = set()
        self._hashed = None  # the NodePools, when their hashes were last found right
        self._batch = set()
        self._batch_began = None
        self._batch_grew = None

    @property
    def busy(self):
        """Whether it is waiting on a short timer. If not, and nothing changes, a step can be put off."""
        return self._disruption.busy or self._batch_began is not None

    def leave_underutilized_nodes(self):
        self._disruption.consolidates = False

    def step(self):
        """One pass of every controller. It never waits: what is not ready is left for a later step."""
        now = self._clock()
        view = self._view = read_view(self._reader, self._view)
        if view.nodepool_manifests != self._hashed and self._hash_nodepools(view):
            return
        self._hashed = view.nodepool_manifests
        self._market.refresh(view, now)
        self._lifecycle.step(view, now)
        # Until a NodeClaim is launched its size is unknown, so nothing is decided.
        synced = all(each.node or each.deleting or each.claim.provider_id for each in view.machines.values())
        may_disrupt = synced and not self._provision(view, now)
        self._disruption.step(view, now, may_begin=may_disrupt)

    def hash_of(self, nodepool):
        """As in Karpenter, the requirements are not hashed."""
        metadata = nodepool["metadata"]
        template = nodepool["spec"]["template"]
        text = json.dumps(template | {"spec": template["spec"] | {"requirements": []}}, sort_keys=True)
        if metadata["uid"] not in self._nodepools_seen and HASH in metadata.get("annotations", {}):
            # A recorded cluster has the real controller's hashes, and its nodes must not drift.
            self._hashes.setdefault(text, metadata["annotations"][HASH])
        self._nodepools_seen.add(metadata["uid"])
        return self._hashes.setdefault(text, str(zlib.crc32(text.encode())))

    def _hash_nodepools(self, view):
        """Returns whether any hash was out of date."""
        outdated = False
        for name, manifest in view.nodepool_manifests.items():
            wanted = self.hash_of(manifest)
            if view.nodepools[name].metadata.annotations.get(HASH) != wanted:
                outdated = True
                with unless_overtaken():
                    annotations = {HASH: wanted, HASH_VERSION: "v3"}
                    self._api.patch("NodePool", name, {"metadata": {"annotations": annotations}})
        return outdated

    def _provision(self, view, now):
        """Finds room for pending pods, and for those of nodes that are leaving. True if it made a node."""
        leaving = self._disruption.leaving(view) & view.machines.keys()
        pods = view.pending + [pod for name in sorted(leaving) for pod in view.machines[name].movable]
        if not self._batch_is_ready({pod.uid for pod in pods}, now):
            return False
        packing = Packing(view, self._market, pods, leaving)
        self._disruption.nominate(packing.placed.values(), now)
        for node in packing.new_nodes:
            created = self._api.create(node.manifest(view))
            self._disruption.nominate([created["metadata"]["name"]], now)
        return bool(packing.new_nodes)

    def _batch_is_ready(self, uids, now):
        if uids - self._batch:
            self._batch_began = self._batch_began or now
            self._batch_grew = now
        self._batch = uids
        gathering = self._batch_began and now - self._batch_began < _BATCH_LONGEST
        if uids and gathering and now - self._batch_grew < _BATCH_IDLE:
            return False
        self._batch_began = None
        return bool(uids)
