"""Places Karpenter's NodeClaims on free RI slots first. docs/placement.md is the guide."""

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.opening import read_commitments
from zonal_ri.kube.manifests import Manifests
from zonal_ri.scheduling.placement import place
from zonal_ri.scheduling.plan import Placement, Plan

__all__ = ["Catalog", "Manifests", "Placement", "Plan", "place", "read_commitments"]
