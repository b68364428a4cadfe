"""Spread and affinity on random clusters, where the search and the checker must agree."""

from itertools import count
from random import Random

from harness.clusters import container, node, pod, pod_rule, spreading
from harness.objects import PRICES, TAINT, catalog, daemonset, need, nodepool
from harness.world import START, A, B
from zonal_ri.consolidation import Cluster, Settings, consolidate
from zonal_ri.kube.labels import HOSTNAME, INSTANCE_TYPE, ZONE
from zonal_ri.scheduling import Catalog

TYPES = ("c5a.xlarge", "m6a.xlarge")
KEYS = (HOSTNAME, ZONE, ZONE, "rack", INSTANCE_TYPE)
APPS = "wxyz"


def random_rules(rng, app):
    about = rng.choice([app, app, rng.choice(APPS)])
    spread = spreading(
        rng.choice(KEYS),
        about,
        maxSkew=rng.randint(1, 3),
        minDomains=rng.choice([1, 1, 2, 3]),
        nodeAffinityPolicy=rng.choice(["Honor", "Ignore"]),
        nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]),
    )
    affinity = {"affinity": pod_rule(rng.choice(["podAffinity", "podAntiAffinity"]), rng.choice(KEYS), about)}
    placement = rng.choice([{}, {}, {"nodeSelector": {ZONE: A}}, {"tolerations": [{"operator": "Exists"}]}])
    return rng.choice([{}, spread, spread, affinity, spread | affinity]) | placement


def tied_cluster(rng):
    rules = {app: random_rules(rng, app) for app in APPS}
    objects = [nodepool("default", *rng.choice([[], [need("rack", "In", "r0", "r1", "r2")]]))]
    if rng.random() < 0.3:
        agent = daemonset(containers=[container("10m")])
        agent["spec"]["template"]["metadata"] = {"labels": {"app": "z"}}
        objects.append(agent)
    for number in range(rng.randint(3, 7)):
        name = f"n{number}"
        labels = {"rack": rng.choice(["r0", "r1", None])}
        taints = [TAINT] if rng.random() < 0.1 else []
        objects.append(node(name, rng.choice(TYPES), rng.choice([A, B]), labels=labels, taints=taints))
        for position, app in enumerate(rng.choices(APPS, k=rng.randint(1, 3))):
            size = f"{rng.randrange(100, 1200)}m", f"{rng.randrange(100, 2000)}Mi"
            owner = rng.choice(["ReplicaSet", "StatefulSet"])
            objects.append(pod(f"{name}-{position}", name, *size, app=app, owner=owner, **rules[app]))
            if rng.random() < 0.05:
                objects[-1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return objects


def test_the_checker_accepts_every_plan_for_pods_with_ties(cli):
    prices = Catalog.from_files(cli.save(catalog({name: PRICES[name] for name in TYPES})))
    tied_pods_moved = 0
    for rng in map(Random, range(20)):
        objects = tied_cluster(rng)
        settings = Settings(max_nodes=rng.choice([1, 8, 8]))
        plan = consolidate(
            Cluster.parse(objects), prices, (), settings, now=START, stopwatch=count(0, 0.1).__next__
        )
        tied = {
            f"default/{each['metadata']['name']}"
            for each in objects
            if each["spec"].keys() & {"affinity", "topologySpreadConstraints"}
        }
        tied_pods_moved += sum(len(tied & move.pods.keys()) for move in plan.moves)
    assert tied_pods_moved > 30
