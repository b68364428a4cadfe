"""Plans a cheaper fleet, and changes nothing. docs/consolidation.md is the guide."""

from zonal_ri.consolidation.plan import Launch, Move, Plan, Settings
from zonal_ri.consolidation.planner import consolidate
from zonal_ri.inputs.opening import read_commitments
from zonal_ri.kube.cluster import Cluster

__all__ = ["Cluster", "Launch", "Move", "Plan", "Settings", "consolidate", "read_commitments"]
