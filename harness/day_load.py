"""One seed's day: its RIs, and what its workloads do. It is the same under every policy."""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.world import A, B
from zonal_ri.kube.labels import DO_NOT_DISRUPT

HOUR = 3600
DAY = 24 * HOUR

_RESIZE_EVERY = 30 * 60
_POD_SIZES = [("500m", "1Gi"), ("1", "2Gi"), ("1", "4Gi"), ("2", "8Gi")]
# Karpenter picks c6a, m6a and g4dn unprompted, so some RIs are filled by luck, as they are in life.
_GENERAL_RIS = ["c6a.2xlarge", "m5.2xlarge", "m5.4xlarge", "m6a.2xlarge", "m6a.xlarge", "r6a.2xlarge"]
_GPU_RIS = ["g4dn.xlarge", "g5.xlarge", "g6.xlarge"]
PROTECTED = {DO_NOT_DISRUPT: "true"}


class Purchase(NamedTuple):
    instance_type: str
    zone: str
    slots: int
    ends_at: int | None = None


class Action(NamedTuple):
    """A call of a `MemoryCluster` method, at a second of the day."""

    at: int
    method: str
    arguments: tuple
    options: dict


@dataclass
class Load:
    seconds: int = DAY
    purchases: list[Purchase] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)

    def add(self, at, method, *arguments, **options):
        self.actions.append(Action(at, method, arguments, options))


def load_of(seed):
    rng = random.Random(seed)
    load = Load()
    _buy(load, rng)
    for number in range(rng.randint(3, 5)):
        _wave(load, rng, f"service-{number}", rng.randint(8, 20), rng.choice(_POD_SIZES))
    for number in range(2):
        _wave(load, rng, f"inference-{number}", rng.randint(2, 4), ("2", "8Gi"), gpus=1)
    load.add(0, "apply", _pod_budget("service-0"))
    load.add(0, "deploy", "database", 2, "1", "4Gi", annotations=PROTECTED)
    for number in range(rng.randint(3, 6)):
        shape = (f"batch-{number}", rng.randint(8, 24), *rng.choice(_POD_SIZES))
        load.add(_some_minute(rng, 0, 23), "job", *shape, seconds=60 * rng.randint(15, 60))
    for number in range(rng.randint(4, 8)):
        shape = (f"training-{number}", rng.randint(1, 3), "2", "8Gi")
        seconds = 60 * rng.randint(60, 240)
        load.add(_some_minute(rng, 0, 22), "job", *shape, seconds=seconds, gpus=1, annotations=PROTECTED)
    load.actions.sort(key=lambda action: action.at)
    return load


def _buy(load, rng):
    """Two general pools and one of GPUs. Part of the GPU pool ends during the day, and one general pool."""
    lasting, ending = rng.sample(_GENERAL_RIS, 2)
    gpu_pool = (rng.choice(_GPU_RIS), rng.choice([A, B]))
    load.purchases += [
        Purchase(lasting, rng.choice([A, B]), rng.randint(3, 6)),
        Purchase(ending, rng.choice([A, B]), rng.randint(1, 3), _some_minute(rng, 8, 22)),
        Purchase(*gpu_pool, rng.randint(3, 5)),
        Purchase(*gpu_pool, 1, _some_minute(rng, 8, 22)),
    ]


def _wave(load, rng, name, peak, size, **options):
    """A Deployment that an autoscaler takes through one daily wave, with noise."""
    trough = peak * rng.uniform(0.3, 0.6)
    peak_at = HOUR * rng.uniform(11, 19)
    load.add(0, "deploy", name, 0, *size, **options)
    for at in range(0, DAY, _RESIZE_EVERY):
        height = (1 + math.cos(2 * math.pi * (at - peak_at) / DAY)) / 2
        wanted = (trough + (peak - trough) * height) * rng.uniform(0.9, 1.1)
        load.add(at, "scale", name, max(1, round(wanted)))


def _some_minute(rng, first_hour, last_hour):
    return 60 * rng.randrange(60 * first_hour, 60 * last_hour)


def _pod_budget(app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": "25%"},
    }
