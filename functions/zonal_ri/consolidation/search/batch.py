"""The pods that one move evicts, and two ways to fill a node with them."""

from random import Random

import numpy as np

from zonal_ri.consolidation.search.arrays import POD_COUNT_COLUMN, Floats, Ints, Mask, how_many_fit
from zonal_ri.consolidation.search.fleet import Load
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.consolidation.search.steering import Steering
from zonal_ri.kube.quantities import ONE

# Each is a range to draw from, so that two tries at the same move can pack it differently.
_DIFFICULTY_POWER = (0, 2)  # how much sooner a pod with few options is packed
_ORDER_NOISE = (0.7, 1)
_SIZE_POWER = (0.6, 0.95)  # at 1, only a pod's shape would count; lower values favour large pods

_TINY = 1e-9  # keeps a divisor above 0


class Batch:
    """Here a group is known by its position in the order of packing. `groups` has its usual number.

    Each of the steering's caps is one more resource, after those of the problem.
    """

    def __init__(
        self, problem: Problem, load: Load, pod_worth: Floats, steering: Steering, rng: Random
    ) -> None:
        self._rng = rng
        # Costly pods go first. So do pods with few options, or they end up alone on a small node.
        urgency = problem.difficulty ** rng.uniform(*_DIFFICULTY_POWER)
        order = sorted(
            load, key=lambda group: -pod_worth[group] * urgency[group] * rng.uniform(*_ORDER_NOISE)
        )

        self.groups: Ints = np.array(order, dtype=np.int64)  # [batch]
        self.unplaced: Ints = np.array([load[group] for group in order], dtype=np.int64)  # [batch] pods
        self.requests: Ints = problem.groups.requests[order]  # [batch, resources]
        if steering.caps:
            capped = [[group in cap.groups for cap in steering.caps] for group in order]
            self.requests = np.hstack([self.requests, np.array(capped) * ONE])
        self.pod_worth: Floats = pod_worth[order]  # [batch]
        self.conflicts = _conflict_matrix(problem, order)  # [batch, batch]
        self.total_worth = float(self.unplaced @ self.pod_worth)
        self._urgency = urgency[order]  # [batch]
        self._total_requests = self.unplaced.astype(float) @ self.requests + _TINY  # [resources]

    def as_load(self, counts: Ints) -> Load:
        pairs = zip(self.groups.tolist(), counts.tolist(), strict=True)
        return Load({group: count for group, count in pairs if count})

    def times_it_fits(self, room: Ints) -> Floats:
        """How many times each row of `room` would hold the whole batch, were pods divisible."""
        times: Floats = ((room + 1) / self._total_requests).min(axis=1)
        return times

    def fill_in_order(self, room: Ints, allowed: Mask) -> Ints:
        """[nodes, batch] the unplaced pods that each node would take, given all it can hold of each group.

        The nodes are alternatives: each is offered all the pods. This is quick enough to try every option.
        """
        room = room.copy()
        allowed = allowed.copy()
        counts = np.zeros(allowed.shape, dtype=np.int64)
        for group in np.flatnonzero(self.unplaced).tolist():
            request = self.requests[group]
            conflicts = self.conflicts[group]
            most = 1 if conflicts[group] else self.unplaced[group]
            taken = np.where(allowed[:, group], np.minimum(most, how_many_fit(room, request)), 0)
            counts[:, group] = taken
            room -= taken[:, None] * request
            if conflicts.any():
                allowed[taken > 0] &= ~conflicts
        return counts

    def fill_evenly(self, room: Ints, allowed: Mask) -> Ints:
        """The same, but a pod at a time, each the one whose shape is most like the room that is left.

        This is slower, and uses up CPU and memory together.
        """
        room = room.copy()
        allowed = allowed & (self.unplaced > 0)
        counts = np.zeros(allowed.shape, dtype=np.int64)
        shapes = self._shapes(room)
        while True:
            allowed &= (self.requests <= room[:, None, :]).all(axis=2)
            nodes = np.flatnonzero(allowed.any(axis=1))
            if not len(nodes):
                return counts
            likeness = (shapes @ room[:, :, None])[:, :, 0]  # [nodes, batch]
            picks = np.where(allowed, likeness, -1).argmax(axis=1)[nodes]
            counts[nodes, picks] += 1
            room[nodes] -= self.requests[picks]
            allowed[nodes] &= ~self.conflicts[picks]
            allowed[nodes] &= counts[nodes] < self.unplaced

    def _shapes(self, room: Ints) -> Floats:
        """[nodes, batch, resources], scaled so that the dot product with a node's room ranks the pods."""
        node_size = np.maximum(1, room).astype(float)[:, None, :]
        shapes: Floats = self.requests / node_size  # as shares of the node, so that resources are comparable
        shapes[:, :, POD_COUNT_COLUMN] = 0  # the same for every pod, and so no part of a shape
        pod_size = np.linalg.norm(shapes, axis=2, keepdims=True) + _TINY
        # The second division by the node's size turns the room that is left into shares too.
        shapes /= pod_size ** self._rng.uniform(*_SIZE_POWER) * node_size
        shapes *= self._urgency[:, None]
        return shapes


class Places:
    """The fleet's nodes, or the hosts, as a batch sees them. `shift` turns their numbers into places."""

    def __init__(self, batch: Batch, steering: Steering, room: Ints, allowed: Mask, shift: int = 0) -> None:
        self._groups = batch.groups
        self._steering = steering
        self._room = room
        self._allowed = allowed
        self._shift = shift

    def room(self, rows: Ints) -> Ints:
        """[rows, the batch's resources], as a copy."""
        if not self._steering.caps:
            return self._room[rows]
        places = rows + self._shift
        return np.column_stack([self._room[rows], *(cap.most[places] * ONE for cap in self._steering.caps)])

    def allowed(self, rows: Ints) -> Mask:
        """[rows, batch], as a copy."""
        allowed = self._allowed[np.ix_(rows, self._groups)]
        if self._steering.allowed:
            places = rows + self._shift
            for position, group in enumerate(self._groups.tolist()):
                if group in self._steering.allowed:
                    allowed[:, position] &= self._steering.allowed[group][places]
        return allowed


def _conflict_matrix(problem: Problem, order: list[int]) -> Mask:
    positions = {group: position for position, group in enumerate(order)}
    matrix = np.zeros((len(order), len(order)), dtype=bool)
    for group, position in positions.items():
        others = [positions[other] for other in problem.groups.conflicts[group] if other in positions]
        matrix[position, others] = True
    return matrix
