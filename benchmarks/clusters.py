"""Seeded clusters, as scaling up and down leaves them. Workloads have about a dozen replicas each."""

import random
from collections import Counter
from typing import NamedTuple

from harness.clusters import apart, container, facts, node, pod, pod_budget
from harness.market import pool
from harness.objects import GPU, TAINT, daemonset, need, node_class, nodepool
from zonal_ri.kube.labels import ARCH, AWS
from zonal_ri.kube.quantities import MIB

PROFILES = ("memory-heavy", "mixed", "gpu", "awkward")
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
MIXED_TYPES = [f"{family}.{size}" for family in ("c5", "m5", "r5") for size in ("2xlarge", "4xlarge")]
GPU_TYPES = ("g4dn.xlarge", "g4dn.2xlarge", "g5.xlarge", "g5.2xlarge")
RESERVED = (("g5.xlarge", ZONES[0]), ("g5.2xlarge", ZONES[1]), ("m5.4xlarge", ZONES[0]))  # for "gpu"
AGENT_MILLICPUS = 100  # of the DaemonSet
AGENT_MIB = 200
MOST_PODS = 19  # of workloads, on a node


class Workload(NamedTuple):
    app: str
    millicpus: int
    mib: int
    rules: dict


def build(profile, size, seed, budget="10%"):
    """The Kubernetes objects, and the RI pools. `budget` is every NodePool's disruption budget."""
    rng = random.Random(f"{profile} {size} {seed}")
    workloads = [_workload(rng, profile, f"app-{n}") for n in range(max(12, size))]
    objects = _configuration(budget)
    on_demand = Counter()
    for n in range(size):
        name = f"node-{n}"
        zone = rng.choice(ZONES)
        if profile == "gpu" and rng.random() < 0.3:
            instance_type = rng.choice(GPU_TYPES)
            capacity_type = rng.choice(["spot", "on-demand"])
            objects.append(node(name, instance_type, zone, capacity_type, "gpu", taints=[TAINT]))
            cpu = rng.choice(["1", "2", "3"])
            memory = rng.choice(["4Gi", "8Gi", "12Gi"])
            objects.append(pod(f"train-{n}", name, cpu, memory, {GPU: 1}, app="train", tolerations=[TAINT]))
        else:
            memory_heavy = profile == "memory-heavy"
            instance_type = rng.choice(["c5a.xlarge", "c5a.2xlarge"] if memory_heavy else MIXED_TYPES)
            capacity_type = "on-demand"
            objects.append(node(name, instance_type, zone))
            share = 0.95 if memory_heavy else rng.uniform(0.5, 0.95)
            objects += _fill(rng, name, instance_type, workloads, share)
            if profile == "awkward" and rng.random() < 0.08:
                objects.append(pod(f"stuck-{n}", name, "10m", "10Mi", app="stuck"))
        objects.append(
            pod(f"agent-{n}", name, f"{AGENT_MILLICPUS}m", f"{AGENT_MIB}Mi", app="agent", owner="DaemonSet")
        )
        if capacity_type == "on-demand":
            on_demand[instance_type, zone] += 1
    reserved = RESERVED if profile == "gpu" else ()
    return objects, [pool(*where, max(1, size // 20), on_demand[where]) for where in reserved]


def _configuration(budget):
    general = [need(f"{AWS}instance-category", "In", *"cmr"), need(f"{AWS}instance-generation", "Gt", "4")]
    gpus = need(f"{AWS}instance-category", "In", "g")
    usual = [need(ARCH, "In", "amd64"), need(f"{AWS}instance-cpu", "Lte", "32")]
    disruption = {"budgets": [{"nodes": budget}]}
    agent = container(f"{AGENT_MILLICPUS}m", f"{AGENT_MIB}Mi")
    return [
        nodepool("default", *general, *usual, disruption=disruption),
        nodepool("gpu", gpus, *usual, taints=[TAINT], disruption=disruption),
        node_class(zones=ZONES),
        daemonset(containers=[agent], tolerations=[{"operator": "Exists"}]),
        pod_budget("stuck", 0, "stuck"),
    ]


def _workload(rng, profile, app):
    if profile == "memory-heavy":
        millicpus = rng.choice([250, 500, 750, 1000])
        return Workload(app, millicpus, round(millicpus * rng.choice([3, 4, 5, 6]), -2), {})
    millicpus = rng.choice([50, 100, 100, 250, 250, 500, 500, 1000, 2000])
    rules = [
        {"affinity": apart(app)},
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": app}}]},
        {"nodeSelector": {f"{AWS}instance-cpu-manufacturer": "intel"}},
    ]
    awkward = profile == "awkward" and rng.random() < 0.25
    mib = rng.choice([128, 256, 512, 1024, 2048, 4096])
    return Workload(app, millicpus, mib, rng.choice(rules) if awkward else {})


def _fill(rng, name, instance_type, workloads, share):
    """One pod each of some workloads, up to a share of the node."""
    _, _, allocatable = facts(instance_type)
    free_millicpus = allocatable["cpu"] * share - AGENT_MILLICPUS
    free_mib = allocatable["memory"] / MIB * share - AGENT_MIB
    for app, millicpus, mib, rules in rng.sample(workloads, min(len(workloads), MOST_PODS)):
        if millicpus <= free_millicpus and mib <= free_mib:
            free_millicpus -= millicpus
            free_mib -= mib
            yield pod(f"{app}-{name}", name, f"{millicpus}m", f"{mib}Mi", app=app, **rules)
