"""Plans a cheaper fleet, and changes nothing. docs/consolidation.md is the guide."""

from zonal_ri.consolidation.plan import Launch, Move, Plan, Settings
from zonal_ri.consolidation.planner import consolidate
from zonal_ri.kube.cluster import Cluster
from zonal_ri.organizations import read_commitments

__all__ = ["Cluster", "Launch", "Move", "Plan", "Settings", "consolidate", "read_commitments"]
