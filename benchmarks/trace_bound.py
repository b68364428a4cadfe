"""The least that a stretch of the trace could cost, if every pod could be moved at any moment for nothing.

At each sampled moment an integer program picks whole nodes. It lets the nodes of one type pool their room,
which no real packing beats.
"""

from collections import Counter
from functools import cache

from harness.day_load import HOUR
from harness.trace_load import how_many_fit, room_on
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.solver import Program

_SAMPLE_SECONDS = 15 * 60
_CLOSE_ENOUGH = 0.002  # the solver's own bound is used, so stopping early only lowers ours


def bound(pods, purchases, catalog, seconds):
    """In USD."""
    slots = Counter()
    for each in purchases:
        slots[each.instance_type] += each.slots
    least_bill = cache(lambda shapes: _least_bill(dict(shapes), slots, catalog))
    dollars = 0.0
    for moment in range(_SAMPLE_SECONDS // 2, seconds, _SAMPLE_SECONDS):
        running = [pod for pod in pods if pod.starts <= moment < pod.ends]
        for on_gpus in (False, True):  # the two share no node
            shapes = Counter(_shape_of(pod) for pod in running if bool(pod.gpus) == on_gpus)
            dollars += least_bill(frozenset(shapes.items())) * _SAMPLE_SECONDS / HOUR
    return dollars


def _shape_of(pod):
    return pod._replace(name="", latency_sensitive=False, starts=0, ends=0)


def _least_bill(shapes, slots, catalog):
    program = Program()
    placed = {shape: program.row(lowest=count) for shape, count in shapes.items()}
    for name in catalog.types:
        room = room_on(catalog, name)
        # Each row says that the pods need no more than the nodes give, in nodes.
        pooled = {resource: program.row(highest=0) for resource in room if room[resource] > 0}
        rows = list(pooled.values())
        for shape in shapes:
            if most := how_many_fit(shape, catalog, name):
                rows.append(program.row(highest=0))
                shares = {row: shape.requests[resource] / room[resource] for resource, row in pooled.items()}
                program.column(0, shares | {rows[-1]: 1 / most, placed[shape]: 1}, whole=False)
        one_node = dict.fromkeys(rows, -1)
        program.column(0, one_node, most=slots[name])
        program.column(catalog.on_demand[name, LINUX, "default"], dict(one_node))
    return max(0, program.solve(gap=_CLOSE_ENOUGH).bound) if shapes else 0
