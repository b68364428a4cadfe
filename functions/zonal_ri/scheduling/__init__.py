"""Places Karpenter's NodeClaims on free RI slots first. docs/placement.md is the guide."""

from zonal_ri.inventory.catalog import Catalog
from zonal_ri.scheduling.manifests import Manifests
from zonal_ri.scheduling.placement import Omission, Placement, Plan, place
from zonal_ri.scheduling.requirements import Requirement, Requirements

__all__ = ["Catalog", "Manifests", "Omission", "Placement", "Plan", "Requirement", "Requirements", "place"]
