"""The clusters in ../shared/reports that are about launches: read in place, and varied in memory."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

from harness.objects import ON_DEMAND, node_claim
from harness.world import DATA, A
from tests import reported
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation import Cluster, consolidate
from zonal_ri.scheduling import Manifests, place

REPORTS = DATA.parent / "reports"
needs_reports = pytest.mark.skipif(not REPORTS.is_dir(), reason="the reports are not in ../shared/reports")

_FAMILIES = ("c4", "c5a", "c5n", "c8i", "m5", "m6a", "m6g", "m8i", "t3")


@cache
def catalog():
    whole = Catalog.from_files(DATA / "catalog")
    types = {name: each for name, each in whole.types.items() if name.partition(".")[0] in _FAMILIES}
    # EC2 no longer lists the a1 family, but an older export does.
    types["a1.large"] = types["m6g.large"].model_copy(update={"name": "a1.large"})
    return replace(whole, types=types, offered=whole.offered | {("a1.large", A)})


class Report(reported.Case):
    def __init__(self, name):
        super().__init__(f"../reports/{name}")

    def plan(self, pools=()):
        return consolidate(Cluster.parse(self), catalog(), pools, now=reported.NOW)

    def render(self, *pools):
        with patch.object(reported, "catalog", catalog):
            return super().render(*pools)

    def offerings(self, *pools):
        """The type and zone of each launch that `consolidate` would make."""
        return [(new.instance_type, new.zone) for move in self.plan(pools).moves for new in move.launch]

    def place_one(self, *requirements, nodepool="main", pools=(), requests=None):
        claim = node_claim("one", ON_DEMAND, *requirements, nodepool=nodepool, requests=requests)
        return place(Manifests.parse([*self, claim]), catalog(), pools)
