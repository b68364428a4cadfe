"""Moves paid-for work into idle RI slots, by having Karpenter replace one node at a time.

refiller.py   one step: follow the moves under way, then plan the next
mover.py      starting, following and cancelling one move, by the marks of ../drift_marks.py
choosing.py   which nodes may be moved; consolidation/drift.py says which is best
history.py    recent moves: the hourly limit, and backing off
slots.py      which slots have been idle for long enough
"""

from zonal_ri.karpenter.refill.refiller import Refiller
from zonal_ri.karpenter.refill.settings import Mode, RefillSettings

__all__ = ["Mode", "RefillSettings", "Refiller"]
