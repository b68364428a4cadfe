"""`karpenter render`, and ways to read what it prints."""

from harness.objects import daemonset, owned_by
from harness.world import G5, A

RENDER = ("karpenter", "render", "--cluster", "prod")


def caps(result):
    return [item["spec"]["limits"]["cpu"] for item in result.json["items"] if item["kind"] == "NodePool"]


def name_of(result):
    return result.json["items"][0]["metadata"]["name"]


def fill(world, name, count, **tags):
    return [world.ec2.launch(G5, A, tags=owned_by(name, **tags)) for _ in range(count)]


def by_affinity(*expressions):
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}
    return daemonset(affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
