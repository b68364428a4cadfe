"""What each NodePool can launch. A set of offerings is an int, whose lowest bit is the cheapest."""

from functools import cache

import numpy as np

from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE, is_custom
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches.axes import Cell
from zonal_ri.launches.model import LaunchModel


def members(options):
    """The positions of a set's offerings, cheapest first."""
    while options:
        lowest = options & -options
        yield lowest.bit_length() - 1
        options ^= lowest


class Offerings:
    """Those of one grid that meet the requirements, on nodes with these labels and taints."""

    def __init__(self, grid, requirements, labels, taints, daemons):
        self.grid = grid
        self.requirements = requirements
        self.labels = labels
        self.taints = taints
        allowed = grid.meeting(requirements) & grid.for_sale
        prices = np.broadcast_to(grid.overlaid_prices, grid.axes.shape)[allowed]
        order = np.argsort(prices, kind="stable")
        self._prices = prices[order]
        self._cells = tuple(axis[order] for axis in np.nonzero(allowed))
        self._daemons = [(shape, self._runs(shape)) for shape in daemons]
        self.all = (1 << len(order)) - 1
        self.plain = _bits(self._each(grid.axes.plain))
        for method in ("accepting", "holding", "within", "labelled", "largest", "values", "_room"):
            setattr(self, method, cache(getattr(self, method)))

    def cell(self, position):
        return Cell(*(int(axis[position]) for axis in self._cells))

    def accepting(self, shape):
        """Where the pod's tolerations, node selector and node affinity let it run."""
        return _bits(self._runs(shape))

    def holding(self, resource, amount):
        """Those with this much room beside their DaemonSets."""
        return _bits(self._room(resource) >= amount)

    def within(self, resource, limit):
        return _bits(self._each(self.grid.capacity_of(resource)) <= limit)

    def labelled(self, key, value):
        return _bits(self._each(self.grid.meeting(Requirements.from_labels({key: value}))))

    def cheaper_than(self, price):
        return (1 << int(np.searchsorted(self._prices, price - 1e-12))) - 1

    def largest(self, resource, options):
        return int(self._each(self.grid.capacity_of(resource))[list(members(options))].max())

    def values(self, key, options):
        """The label's values among these offerings, that of the cheapest first."""
        label = self.grid.label(key)
        return list(dict.fromkeys(label.at(self.cell(position)) for position in members(options)))

    def price_of(self, labels):
        """What Karpenter takes a running node to cost, which knows nothing of RIs."""
        cell = self.grid.axes.cell(labels.get(INSTANCE_TYPE), labels.get(ZONE), labels.get(CAPACITY_TYPE))
        if cell is None:
            return 0.0
        return float(np.nan_to_num(np.broadcast_to(self.grid.overlaid_prices, self.grid.axes.shape)[cell]))

    def custom_labels_for(self, shape):
        """Values for the labels that the NodePool leaves open and the pod selects."""
        chosen = {}
        for term in shape.spec.node_terms[:1]:
            for key in term:
                left_open = is_custom(key) and key in self.requirements and key not in self.labels
                if left_open and (values := (term[key] & self.requirements[key]).only):
                    chosen[key] = min(values)
        return chosen

    def _each(self, array):
        return np.broadcast_to(array, self.grid.axes.shape)[self._cells]

    def _runs(self, shape):
        runs = np.zeros(len(self._prices), dtype=bool)
        labels = self.labels | self.custom_labels_for(shape)
        if shape.tolerates(self.taints):
            for term in shape.spec.node_terms:
                if all(term[key].admits(labels.get(key)) for key in term if is_custom(key)):
                    runs |= self._each(self.grid.meeting(term))
        return runs

    def _room(self, resource):
        room = self._each(self.grid.allocatable_of(resource))
        for shape, runs in self._daemons:
            room = room - runs * shape.requests.get(resource, 0)
        return room


def _bits(flags):
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class Market:
    """Every NodePool's offerings, and those that EC2 has lately refused."""

    def __init__(self, catalog):
        self._catalog = catalog
        self._built_from = None
        self.unavailable = {}  # until when, by instance type, zone and capacity type

    def refresh(self, view, now):
        self.unavailable = {offering: until for offering, until in self.unavailable.items() if now < until}
        templates = {name: each["spec"]["template"] for name, each in view.nodepool_manifests.items()}
        inputs = (templates, view.node_classes, view.overlays, view.daemons)
        if inputs == self._built_from:
            return
        self._built_from = inputs
        documents = [*view.nodepool_manifests.values(), *view.node_classes, *view.overlays]
        self._model = LaunchModel(self._catalog, Manifests.parse(documents))
        self.of_nodepool = {
            name: Offerings(
                self._model.grid_of(nodepool),
                nodepool.requirements,
                nodepool.node_labels,
                tuple(nodepool.spec.template.spec.taints),
                view.daemons.values(),
            )
            for name, nodepool in view.nodepools.items()
        }

    def of_claim(self, claim):
        """`claim` is a parsed NodeClaim, whose requests include its DaemonSets'."""
        labels = claim.metadata.labels
        grid = self._model.grid(claim.spec.node_class_ref, claim.spec.requirements, labels)
        return Offerings(grid, claim.spec.requirements, labels, (), ())

    def available(self, offerings):
        options = offerings.all
        for instance_type, zone, capacity_type in self.unavailable:
            refused = offerings.labelled(INSTANCE_TYPE, instance_type) & offerings.labelled(ZONE, zone)
            options &= ~(refused & offerings.labelled(CAPACITY_TYPE, capacity_type))
        return options
