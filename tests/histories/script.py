"""What a seed stands for. A script has two acts a day apart, so that RIs can come near their end."""

import random
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from harness.objects import ON_DEMAND, OPT_IN, need, nodepool, original, types
from harness.world import A, B

FIRST_ACT = timedelta(minutes=8)
INTERVAL = timedelta(hours=25)
SECOND_ACT = timedelta(minutes=10)

_GPU_TYPES = ("g4dn.xlarge", "g5.xlarge", "g5.2xlarge", "p5.48xlarge")
_PLAIN_TYPES = ("m5.xlarge", "m5.2xlarge", "m5.8xlarge", "r6a.4xlarge", "c6a.2xlarge")
_EVENTS = {"scale": 10, "burst": 3, "outsider": 4, "edit": 2, "freeze": 1, "kill": 1.5, "sell": 0.7}


class Workload(NamedTuple):
    cluster: str
    team: str
    name: str
    cpu: str
    gpus: int
    protected: bool  # by do-not-disrupt


class Ri(NamedTuple):
    instance_type: str
    zone: str
    slots: int
    ends_after: timedelta | None


class Event(NamedTuple):
    at: timedelta
    action: str  # a method of `Run`
    arguments: tuple


@dataclass
class Script:
    nodepools: dict[str, list[dict]]  # by cluster
    workloads: list[Workload]
    ris: list[Ri]
    events: list[Event]
    refill: bool
    ledger_lag: timedelta
    startup_seconds: int


def script_of(seed):
    rng = random.Random(seed)
    nodepools = {}
    workloads = []
    for cluster in ("prod", "staging")[: rng.choice([1, 1, 2])]:
        nodepools[cluster] = []
        for team in ("blue", "green", "red")[: rng.randint(1, 3)]:
            gpus = int(rng.random() < 0.6)
            nodepools[cluster].append(_nodepool(rng, team, gpus))
            for number in range(rng.randint(1, 2)):
                cpu = "2" if gpus else rng.choice(["500m", "1500m", "3", "6"])
                workloads.append(Workload(cluster, team, f"{team}-{number}", cpu, gpus, rng.random() < 0.1))

    wanted = [name for each in workloads for name in (_GPU_TYPES if each.gpus else _PLAIN_TYPES)]
    ris = []
    for _ in range(rng.randint(1, 4)):
        end = FIRST_ACT + INTERVAL + SECOND_ACT * rng.random() if rng.random() < 0.3 else None
        ris.append(Ri(rng.choice(wanted), rng.choice([A, B]), rng.randint(1, 3), end))

    events = []
    for _ in range(rng.randint(6, 16)):
        at = (FIRST_ACT + SECOND_ACT) * rng.random()
        at += INTERVAL if at > FIRST_ACT else timedelta(0)
        events += _events(rng, at, workloads, ris)
    return Script(
        nodepools=nodepools,
        workloads=workloads,
        ris=ris,
        events=sorted(events, key=lambda event: event.at),
        refill=rng.random() < 0.5,
        ledger_lag=timedelta(seconds=rng.choice([0, 5, 5, 10])),
        startup_seconds=rng.choice([45, 60, 90]),
    )


def _nodepool(rng, team, gpus):
    disruption = {
        "consolidationPolicy": rng.choice(["WhenEmptyOrUnderutilized"] * 2 + ["WhenEmpty"]),
        "consolidateAfter": rng.choice(["0s", "30s"]),
        "budgets": [{"nodes": rng.choice(["1", "2", "10%", "50%"])}],
    }
    spec = {"labels": {"team": team}, "disruption": disruption}
    if rng.random() < 0.2:
        spec["limits"] = {"nvidia.com/gpu": rng.randint(2, 4)} if gpus else {"cpu": rng.choice([16, 48])}
    if gpus:
        return original(team, ON_DEMAND, types(*_GPU_TYPES), **spec)
    plain = need("karpenter.k8s.aws/instance-category", "In", "c", "m", "r")
    return nodepool(team, ON_DEMAND, plain, metadata=OPT_IN, **spec)


def _events(rng, at, workloads, ris):
    workload = rng.choice(workloads)
    ri = rng.randrange(len(ris))
    later = at + timedelta(seconds=rng.randint(30, 480))
    match rng.choices(list(_EVENTS), list(_EVENTS.values()))[0]:
        case "scale":
            return [Event(at, "scale", (workload, rng.randint(0, 4)))]
        case "burst":  # every NodePool and cluster races for the same slots
            return [Event(at, "scale", (each, rng.randint(1, 3))) for each in workloads]
        case "outsider":
            name = f"i-outsider-{at.seconds}"
            stays = rng.random() < 0.6
            return [
                Event(at, "outsider", (name, ri)),
                *([] if stays else [Event(later, "terminate", (name,))]),
            ]
        case "edit":
            return [Event(at, "edit", (workload, str(at.seconds)))]
        case "freeze":
            return [Event(at, "freeze", (workload, True)), Event(later, "freeze", (workload, False))]
        case "kill":  # the worst time for an outsider and a pod to come
            return [
                Event(at, "kill", (workload.cluster,)),
                Event(at + (later - at) * rng.random(), "outsider", (f"i-outsider-{at.seconds}", ri)),
                Event(at + (later - at) * rng.random(), "scale", (workload, rng.randint(1, 4))),
                Event(later, "restart", (workload.cluster,)),
            ]
        case "sell":  # an end that no one could foresee
            return [Event(at, "sell", (ri,))]
