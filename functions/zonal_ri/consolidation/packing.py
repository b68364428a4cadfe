"""A quick home for the pods of a few nodes: free room first, and then the launches that waste least."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from zonal_ri.consolidation.fleet import Fleet, Ints, Load, Step, how_many_fit
from zonal_ri.consolidation.problem import NOT_FOR_SALE
from zonal_ri.consolidation.relaxation import Floats, Guide
from zonal_ri.scheduling.menu import Mask

_SHORTLIST = 12
Rows = NDArray[np.intp]


class Packer:
    """Packs once. Kinds are numbered afresh here, dearest first."""

    def __init__(self, fleet: Fleet, guide: Guide, remove: list[int], rng: Random) -> None:
        self._fleet, self._p, self._guide, self._remove, self._rng = fleet, fleet.problem, guide, remove, rng
        load = fleet.load_of(remove)
        self._kinds = sorted(load, key=lambda kind: -guide.worth[kind] * rng.uniform(0.7, 1))
        self._columns: Rows = np.array(self._kinds, dtype=np.intp)
        self._left = np.array([load[kind] for kind in self._kinds], dtype=np.int64)
        self._requests, self._worth = self._p.requests[self._kinds], guide.worth[self._kinds]
        position = {kind: n for n, kind in enumerate(self._kinds)}
        self._clash = np.zeros((len(load), len(load)), dtype=bool)
        for n, kind in enumerate(self._kinds):
            self._clash[n, [position[other] for other in self._p.clashes[kind] if other in position]] = True

    def pack(self, targets: Mask) -> Step | None:
        step = Step(self._remove)
        if self._kinds:
            step.onto = self._use_free_room(targets)
        if self._left.any():
            if (launch := self._launch()) is None:
                return None
            step.launch = launch
        return step

    def _use_free_room(self, targets: Mask) -> dict[int, Load]:
        fleet = self._fleet
        rows = np.flatnonzero(targets & (fleet.room >= self._requests.min(axis=0)).all(axis=1))
        room, allowed, onto = fleet.room[rows], fleet.allowed[np.ix_(rows, self._columns)], dict[int, Load]()
        for n in np.flatnonzero(allowed.any(axis=0)).tolist():
            request = self._requests[n]
            while self._left[n] and len(
                able := np.flatnonzero(allowed[:, n] & (room >= request).all(axis=1))
            ):
                # Where the free room is most nearly the pod's shape, so that no CPU or memory is stranded.
                copies = (room[able, :2] + 1) / (request[:2] + 1)
                best = able[(copies.max(axis=1) / copies.min(axis=1)).argmin()]
                room[best] -= request
                allowed[best] &= ~self._clash[n]
                self._left[n] -= 1
                onto.setdefault(int(rows[best]), Load())[self._kinds[n]] += 1
        return onto

    def _launch(self) -> list[tuple[int, Load]] | None:
        """Best value first. At each turn, one node for all that is left is also an answer."""
        p, fleet, chosen = self._p, self._fleet, list[tuple[int, Load]]()
        budget, best = fleet.saving(self._remove, []) or 0, None
        near = np.isin(p.zones[p.launchable], p.zones[self._remove]) | (p.pool[p.launchable] > 0)
        options = p.launchable[near]
        while self._left.any():
            hosts = [host for host, _ in chosen]
            slot_free = (fleet.filled_after(self._remove, hosts) < p.slots)[p.pool[options]]
            prices, uses = np.where(slot_free, 0, p.price[options]), p.uses[options]
            able = (prices < min(budget, NOT_FOR_SALE)) & (
                (uses == 0) | (uses <= fleet.headroom_after(self._remove, hosts))
            ).all(axis=1)
            able &= p.allowed[np.ix_(options, self._columns)][:, self._left > 0].any(axis=1)
            if not able.any():
                break
            # A free slot is charged what it could save elsewhere.
            charges = np.where(
                slot_free,
                self._guide.slot_worth[p.pool[options]] + p.overflow[p.pool[options]] / 1000 + 1,
                prices,
            )[able]
            hosts_now, prices = options[able], prices[able]
            counts = self._fill_in_order(hosts_now)
            if len(whole := np.flatnonzero((counts == self._left).all(axis=1))):
                last = whole[charges[whole].argmin()]
                best, budget = [*chosen, (int(hosts_now[last]), self._load(self._left))], int(prices[last])
            short = np.argsort(-(counts @ self._worth) / charges, kind="stable")[:_SHORTLIST]
            even = self._fill_evenly(hosts_now[short])
            better = even @ self._worth > counts[short] @ self._worth
            counts[short[better]] = even[better]
            value = np.where(prices < budget, counts @ self._worth / charges, 0)
            if not value[pick := value.argmax()]:
                break
            chosen.append((int(hosts_now[pick]), self._load(counts[pick])))
            self._left -= counts[pick]
            budget -= int(prices[pick])
        return best if self._left.any() else chosen

    def _fill_in_order(self, hosts: Rows) -> Ints:
        """How many of each kind each host would take, dearest kind first."""
        room, allowed = self._p.room[hosts], self._p.allowed[np.ix_(hosts, self._columns)]
        counts = np.zeros(allowed.shape, dtype=np.int64)
        for n in np.flatnonzero(self._left).tolist():
            most = 1 if self._clash[n, n] else self._left[n]
            counts[:, n] = taken = np.minimum(most, how_many_fit(room, self._requests[n])) * allowed[:, n]
            room -= taken[:, None] * self._requests[n]
            if self._clash[n].any():
                allowed[taken > 0] &= ~self._clash[n]
        return counts

    def _fill_evenly(self, hosts: Rows) -> Ints:
        """The same, a pod at a time, each the one that is most like the room that is left."""
        room, allowed = self._p.room[hosts], self._p.allowed[np.ix_(hosts, self._columns)] & (self._left > 0)
        counts, size = np.zeros(allowed.shape, dtype=np.int64), np.maximum(1, room).astype(float)
        shapes: Floats = self._requests / size[:, None, :]
        shapes[:, :, 2] = 0  # the pod count is no part of a shape
        shapes /= (np.linalg.norm(shapes, axis=2, keepdims=True) + 1e-9) ** self._rng.uniform(
            0.6, 0.95
        ) * size[:, None, :]
        while True:
            allowed &= (self._requests <= room[:, None, :]).all(axis=2)
            if not len(rows := np.flatnonzero(allowed.any(axis=1))):
                return counts
            picks = np.where(allowed, (shapes @ room[:, :, None])[:, :, 0], -1).argmax(axis=1)[rows]
            counts[rows, picks] += 1
            room[rows] -= self._requests[picks]
            allowed[rows] &= ~self._clash[picks] & (counts[rows] < self._left)

    def _load(self, counts: Ints) -> Load:
        return Load({kind: count for kind, count in zip(self._kinds, counts.tolist(), strict=True) if count})
