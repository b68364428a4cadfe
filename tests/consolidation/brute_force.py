"""Small random clusters, and every way to pack their pods."""

from collections import Counter

from harness.clusters import apart, facts, node, pod
from harness.market import pool
from harness.objects import nodepool, types
from harness.world import A
from zonal_ri.consolidation import Cluster
from zonal_ri.kube.quantities import MIB

TYPES = ["m6a.large", "c5a.xlarge", "m6a.xlarge", "m6a.2xlarge"]


def fits(instance_type, pods):
    room = facts(instance_type)[2]
    enough = sum(p[0] for p in pods) <= room["cpu"] and sum(p[1] for p in pods) * MIB <= room["memory"]
    return enough and sum(shy for _, _, shy in pods) <= 1


def random_cluster(rng, size):
    nodes = []
    for _ in range(size):
        kind, pods = rng.choice(TYPES), []
        for _ in range(rng.randint(1, 2)):
            wanted = (rng.randrange(200, 2600, 100), rng.randrange(500, 7000, 100), rng.random() < 0.25)
            pods += [wanted] * fits(kind, [*pods, wanted])
        nodes.append((kind, pods))
    slots = {kind: rng.randint(1, 2) for kind in rng.sample(TYPES, rng.randint(0, 2))}
    objects = [nodepool("default", types(*TYPES)), pod("pending", None)]
    for n, (kind, pods) in enumerate(nodes):
        objects.append(node(f"n{n}", kind))
        for m, (cpu, memory, shy) in enumerate(pods):
            rest = {"app": "shy", "affinity": apart("shy")} if shy else {}
            objects.append(pod(f"p{n}-{m}", f"n{n}", f"{cpu}m", f"{memory}Mi", **rest))
    running = Counter(kind for kind, _ in nodes)
    return (
        nodes,
        slots,
        Cluster.parse(objects),
        [pool(kind, A, n, running[kind]) for kind, n in slots.items()],
    )


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for n in range(len(rest)):
            yield [*rest[:n], [items[0], *rest[n]], *rest[n + 1 :]]
