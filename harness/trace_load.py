"""A stretch of a GPU cluster's trace, as a load for the cluster in memory.

The trace has no owners. So a latency-sensitive pod is taken for a Deployment's, and any other for a Job's
that may not be disrupted.
"""

import csv
import math
from functools import cache
from typing import NamedTuple

from harness import market, objects
from harness.day_load import DAY, PROTECTED, Load
from harness.objects import GPU
from harness.world import DATA, A, B
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import exports
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.kube.quantities import ONE
from zonal_ri.launches import instance_types

TRACE = DATA / "traces/openb_pod_list_default.csv"

_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "qos", "scheduled_time", "deletion_time")
_SHORTEST_RUN = 60
_MIB = 2**20
# What the benchmark's DaemonSet takes of each node.
_AGENT = {"cpu": 100, "memory": 128 * _MIB * ONE}

# Linux list prices in us-east-1.
_G5 = {"": 1.006, "2": 1.212, "4": 1.624, "8": 2.448, "12": 5.672, "16": 4.096, "24": 8.144, "48": 16.288}
_PRICES = {f"g5.{size}xlarge": price for size, price in _G5.items()} | {
    f"{family}.{size}xlarge": round(price * int(size or 1), 4)
    for family, price in {"c6a": 0.153, "m6a": 0.1728}.items()
    for size in ("", "2", "4", "8", "12")
}


class TracedPod(NamedTuple):
    name: str
    millicores: int
    memory_mib: int
    gpus: int  # a share of one counts as one
    latency_sensitive: bool
    starts: int
    ends: int

    @property
    def requests(self):
        return {"cpu": self.millicores, "memory": self.memory_mib * _MIB * ONE, GPU: self.gpus * ONE}


@cache
def read_trace(path):
    """The pods that ran for a minute or more. Raises InputError."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file, skipinitialspace=True)
            rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
            if missing := [name for name in _COLUMNS if name not in rows.fieldnames]:
                raise InputError(
                    f"{path} has no column {missing[0]}: its first line must name them, with commas between"
                )
            pods = [_pod(row, f"{path}, line {rows.line_num}") for row in rows if row["scheduled_time"]]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read the trace {path}: {error}") from None
    return [pod for pod in pods if pod.ends - pod.starts >= _SHORTEST_RUN]


def _pod(row, place):
    def whole(column):
        try:
            return math.ceil(float(row[column]))
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{place}: {column} is {row[column]!r}, which is no number") from None

    return TracedPod(
        name=row["name"],
        millicores=whole("cpu_milli"),
        memory_mib=whole("memory_mib"),
        gpus=whole("num_gpu"),
        latency_sensitive=row["qos"] == "LS",
        starts=whole("scheduled_time"),
        ends=whole("deletion_time"),
    )


def catalog_for(purchases):
    """Every g5 size, c6a and m6a up to 12xlarge, and whatever else the RIs are for. Raises InputError."""
    prices = dict(_PRICES)
    for name in {each.instance_type for each in purchases} - prices.keys():
        prices[name] = market.catalog().on_demand.get((name, LINUX, "default"))
        if prices[name] is None:
            raise InputError(f"the catalog has no price for {name}")
    zones = sorted({A, B} | {each.zone for each in purchases})
    return _catalog(tuple(sorted(prices.items())), tuple(zones))


@cache
def _catalog(prices, zones):
    return Catalog.from_exports(exports.of(objects.catalog(dict(prices), zones=zones)))


@cache
def room_on(catalog, instance_type):
    """What a node has left for the trace's pods."""
    hardware = catalog.types[instance_type]
    room = instance_types.allocatable(hardware, NodeClass(), instance_types.capacity(hardware, NodeClass()))
    return {resource: room.get(resource, 0) - _AGENT.get(resource, 0) for resource in ("cpu", "memory", GPU)}


def how_many_fit(pod, catalog, instance_type):
    """A taint keeps the GPU nodes for GPU pods."""
    room = room_on(catalog, instance_type)
    if bool(pod.gpus) != bool(room[GPU]):
        return 0
    fitting = (room[resource] // amount for resource, amount in pod.requests.items() if amount)
    return max(0, min(fitting, default=1))


def pods_between(pods, begin, end, catalog):
    """With their times counted from `begin`. A pod that no type can hold would only ever be Pending."""
    return [
        pod._replace(starts=max(0, pod.starts - begin), ends=pod.ends - begin)
        for pod in pods
        if begin < pod.ends
        and pod.starts < end
        and any(how_many_fit(pod, catalog, name) for name in catalog.types)
    ]


def load_of(pods, purchases, seconds=DAY, *, all_protected=False):
    """The pods that are running when the stretch begins all start with it, the oldest first."""
    load = Load(seconds, list(purchases))
    for number, pod in enumerate(pods):
        name = f"pod-{number}"
        shape = (name, 1, f"{pod.millicores}m", f"{pod.memory_mib}Mi")
        if pod.latency_sensitive and not all_protected:
            load.add(pod.starts, "deploy", *shape, gpus=pod.gpus)
            load.add(pod.ends, "scale", name, 0)
        else:
            runs_for = pod.ends - pod.starts
            load.add(pod.starts, "job", *shape, seconds=runs_for, gpus=pod.gpus, annotations=PROTECTED)
    load.actions.sort(key=lambda action: action.at)
    return load
