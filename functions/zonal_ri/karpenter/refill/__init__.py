"""Moves paid-for work into idle RI slots, by having Karpenter replace one node at a time.

refiller.py   one step: follow the moves under way, then plan the next
plan.py       what could be moved, at one moment
mover.py      starting, following and cancelling one move, by the marks of ../drift_marks.py
choosing.py   which nodes may be moved; consolidation/drift.py says which is best
history.py    recent moves: the hourly limit, and backing off
settling.py   which slots have been idle for long enough
room.py       raising a cap for one move
aside.py      closing a cap for a move of Karpenter's own
"""

from zonal_ri.karpenter.refill.refiller import Refiller
from zonal_ri.karpenter.refill.settings import Mode, RefillSettings

__all__ = ["Mode", "RefillSettings", "Refiller"]
