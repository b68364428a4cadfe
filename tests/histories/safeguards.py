"""Each safeguard as an edit that removes it, and a seed whose history then has a fault."""

from tests.histories.verdict import verdict_on
from tests.simulation.mutation import edited
from zonal_ri.capacity import shares
from zonal_ri.capacity.races import Verdicts
from zonal_ri.capacity.rooms import Room
from zonal_ri.karpenter import turns
from zonal_ri.karpenter.moves.aside import Aside
from zonal_ri.service.watchdog import Watchdog

SAFEGUARDS = {
    "a launch that loses its slot is called off": (5, Verdicts.judge, "if room.doubt:", "if True:"),
    "open caps lapse without sync": (0, Watchdog.look, "self._heard_at <= too_old", "False"),
    "launches stop as an RI nears its end": (18, Room.ending_within, "self.expiring if", "0 if"),
    "our NodePools share the original's limits": (29, shares.allot, "in limits.items()", "in ()"),
    "our NodePools take turns at the budget": (1, turns.Turns.shared_out, "len(nodes) < 2", "True"),
    "the original has its turn first": (
        1,
        turns._kept_for,
        ">= _ORIGINALS_TURN",
        ">= timedelta(0)",
    ),
    "a cap that hides a cheaper node is closed": (166, Aside.begin, "self.for_nodes = each", "pass"),
    "nodes in an overfull pool are exposed": (3, shares._share_out, "overfull=True", "overfull=False"),
}


def verdict_without(name, seed):
    _, *edit = SAFEGUARDS[name]
    with edited(*edit):
        return verdict_on(seed)


def first_to_notice(name, seeds):
    """Of the histories that have no fault with the safeguard."""
    for seed in seeds:
        verdict = verdict_without(name, seed)
        if verdict.faults and not verdict_on(seed).faults:
            return verdict
    return None
