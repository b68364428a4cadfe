"""Closes a cap for a moment, so that Karpenter makes a cheaper replacement that the free slot was hiding.

The move is Karpenter's own, so this runs with refill off too. consolidation/stuck.py finds such nodes.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from zonal_ri.consolidation.stuck import Stuck

# Karpenter looks every 10 seconds, and looks again 15 seconds later before it begins.
_PAUSE = timedelta(seconds=60)
# We may be wrong about a node, and a pod that arrives during a pause is paid for. So each retry waits longer.
_FIRST_RETRY = timedelta(minutes=2)
_LONGEST_RETRY = timedelta(hours=6)
_LONGEST_REST = timedelta(minutes=30)  # between pauses that come to nothing, whichever nodes they are for
# `consolidate --apply` has no marks between two moves, and one that was killed leaves them for good.
_BETWEEN_MOVES = timedelta(minutes=1)
_LONGEST_MOVE = timedelta(minutes=15)


class _Try(NamedTuple):
    at: datetime
    wait: timedelta


class Aside:
    def __init__(self) -> None:
        self.for_nodes: Stuck | None = None
        self._tries: dict[tuple[str, ...], _Try] = {}
        self._rest: _Try | None = None
        self._marked: set[str] = set()
        self._applying_until: datetime | None = None

    @property
    def paused(self) -> frozenset[str]:
        return self.for_nodes.behind if self.for_nodes else frozenset()

    def follow(self, staying: Collection[str | None], now: datetime) -> None:
        """The pause ends when Karpenter has begun, or has had its time. `staying` has names of nodes."""
        self._tries = {nodes: last for nodes, last in self._tries.items() if all(n in staying for n in nodes)}
        last = self._tries.get(self.for_nodes.nodes) if self.for_nodes else None
        if self.for_nodes and last is None:
            self.for_nodes = self._rest = None
        elif last and now - last.at >= _PAUSE:
            self.for_nodes = None
            self._rest = _Try(now, min(self._rest.wait * 2, _LONGEST_REST) if self._rest else _PAUSE)

    def give_way_to_apply(self, marked: set[str], now: datetime) -> None:
        """It would take a closed cap for a full pool, and buy a paid node. `marked` has its NodeClaims."""
        if marked != self._marked:
            self._marked = marked
            self._applying_until = now + (_LONGEST_MOVE if marked else _BETWEEN_MOVES)
            self.for_nodes = None

    def begin(self, stuck: Iterable[Stuck], now: datetime) -> None:
        """For the one that would save the most, of those that have not been tried lately."""
        if self._applying_until and now < self._applying_until:
            return
        if self._rest and now - self._rest.at < self._rest.wait:
            return
        for each in sorted(stuck, key=lambda each: -each.hourly_saving):
            last = self._tries.get(each.nodes)
            if last is None or now - last.at >= last.wait:
                wait = min(last.wait * 4, _LONGEST_RETRY) if last else _FIRST_RETRY
                self._tries[each.nodes] = _Try(now, wait)
                self.for_nodes = each
                return
