"""The small clusters in ../shared/cases, made from public reports: read in place, and varied in memory."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import pytest

from harness.world import DATA
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation import Cluster, consolidate
from zonal_ri.inputs.documents import exports, files
from zonal_ri.karpenter.render import Renderer
from zonal_ri.karpenter.survey import Facts, Surveyor
from zonal_ri.kube.objects import Objects
from zonal_ri.scheduling import Manifests, place

CASES = DATA.parent / "cases"
NOW = datetime(2027, 1, 1, tzinfo=UTC)  # within the term of the cases' RIs
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the reported cases are not in ../shared/cases")

_FAMILIES = ("c5", "c5a", "g5", "m6a", "m6g", "m7g", "r6a", "r6g", "t3")


@cache
def catalog():
    """The public catalog, cut down to the families that the cases name, which makes planning quick."""
    whole = Catalog.from_files(DATA / "catalog")
    types = {name: each for name, each in whole.types.items() if name.partition(".")[0] in _FAMILIES}
    return replace(whole, types=types)


def free_slots(instance_type, slots=1, zone="us-east-1a"):
    return Offering(
        pool_id=f"{zone}/{instance_type}/linux-unix/default",
        zone=zone,
        zone_id=None,
        instance_type=instance_type,
        platform="Linux/UNIX",
        tenancy="default",
        reserved=slots,
        withheld=0,
        used=0,
        claimed=0,
        available=slots,
        stale=False,
        observed_at=NOW,
        valid_until=datetime.max.replace(tzinfo=UTC),
        next_expiry=None,
        idle_hourly_cost=None,
        usage=(),
    )


class Case(list):
    """A case's Kubernetes objects, as dicts that a test may change."""

    def __init__(self, name):
        super().__init__(files.read(str(CASES / name / "cluster.yaml")))

    def all(self, kind, prefix=""):
        found = [
            each for each in self if each["kind"] == kind and each["metadata"]["name"].startswith(prefix)
        ]
        assert found, f"the case has no {kind} {prefix}"
        return found

    def one(self, kind, prefix=""):
        (only,) = self.all(kind, prefix)
        return only

    def drop(self, kind, prefix=""):
        for each in self.all(kind, prefix):
            self.remove(each)

    def allow_types(self, *names):
        requirements = self.one("NodePool")["spec"]["template"]["spec"]["requirements"]
        (by_type,) = (each for each in requirements if each["key"] == "node.kubernetes.io/instance-type")
        by_type["values"] = list(names)

    def show(self, prefix, resources):
        """Changes what these nodes show. None removes a resource."""
        for node in self.all("Node", prefix):
            node["status"]["allocatable"].update(resources)
            node["status"]["capacity"].update(resources)

    def plan(self, pools=()):
        return consolidate(Cluster.parse(self), catalog(), pools, now=NOW)

    def launches(self):
        """The instance types that `consolidate` would launch."""
        return [new.instance_type for move in self.plan().moves for new in move.launch]

    def place(self, pools=()):
        return place(Manifests.parse(self), catalog(), pools)

    def render(self, *pools):
        """The generated NodePools, and the notes as one text."""
        facts = Facts(
            cluster="prod",
            objects=Objects.from_exports(exports.of(self)),
            catalog=catalog(),
            snapshot=Snapshot(offerings=pools),
            now=NOW,
            every_node_claim=False,
        )
        nodepools, notes = Renderer(Surveyor().survey(facts), overlays=False).everything()
        return nodepools, "\n".join(notes)
