"""What opting in each NodePool would save, for a `sync` that has been installed and left to watch."""

from collections.abc import Callable
from datetime import datetime, timedelta

from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.moves.outlook import saving_of
from zonal_ri.karpenter.moves.preview import Preview, foresee
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.cluster import Cluster

_HOLDS_FOR = timedelta(minutes=15)
_SEARCH_SECONDS = 3  # a real move waits meanwhile


class OptingIn:
    def __init__(self, settings: MoveSettings, stopwatch: Callable[[], float]) -> None:
        self.savings: dict[str, float] = {}  # USD an hour, by NodePool. Each is as if it alone were opted in
        self._settings = settings
        self._stopwatch = stopwatch
        self._estimated_at: dict[str, datetime] = {}

    def step(self, survey: Survey, read_cluster: Callable[[], Cluster], now: datetime) -> None:
        """Estimates one NodePool at most. The pods are not read unless some move could pay."""
        facts = survey.facts
        names = [each.name for each in facts.objects.originals if each.metadata.labels.get(ENABLED) != "true"]
        if not facts.snapshot.complete or any(pool.stale for pool in facts.snapshot.offerings):
            names = []  # an unknown saving is absent, and never 0
        has_room = any(pool.available for pool in facts.snapshot.offerings) or facts.known.spare.vcpus
        hopeful = [
            name for name in names if survey.claims[name] and (has_room or self._settings.consolidates)
        ]
        self._estimated_at = {name: at for name, at in self._estimated_at.items() if name in hopeful}
        savings = {name: self.savings[name] for name in self._estimated_at}
        savings |= {name: 0.0 for name in names if name not in hopeful}
        due = [name for name in hopeful if now - self._estimated_at.get(name, now - _HOLDS_FOR) >= _HOLDS_FOR]
        for name in due[:1]:
            cluster = read_cluster()
            own = [node.name for node in cluster.nodes.values() if node.nodepool == name]
            preview = Preview.of(cluster, facts, self._settings, opting_in=[name])
            savings[name] = saving_of(
                foresee(preview, Deadline(self._stopwatch, _SEARCH_SECONDS), only=own).moves
            )
            self._estimated_at[name] = now
        self.savings = savings
