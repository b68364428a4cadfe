"""Which NodeClaims launch into the Capacity Reservations that their node classes select."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.reservations import ReservedLaunch, count_is_unknown
from zonal_ri.scheduling.assignment import match_to_slots
from zonal_ri.scheduling.choices import Choices


def assign_reservations(
    launches: LaunchModel, batch: Sequence[Choices], empty: Mapping[str, int], free: Sequence[int]
) -> dict[str, ReservedLaunch]:
    """By NodeClaim. `empty` is by reservation, and `free` has each pool's slots.

    Reservations go first, as they do for Karpenter. They are matched together with the slots, so that a
    NodeClaim that could use either leaves the reservation to one that could not.
    """
    by_id = {each.id: each for choices in batch for each in choices.reservations}
    if not by_id:
        return {}
    launches.warn(*(count_is_unknown(id) for id in sorted(by_id) if id not in empty))
    reservations = sorted(by_id.values(), key=lambda each: (each.cell.type, each.id))

    def widened(choices: Choices) -> Choices:
        # One that may be full is only for a NodeClaim that has no other launch.
        usable = {each.id for each in choices.reservations if each.id in empty or not choices.fallback}
        fits = np.array([each.id in usable for each in reservations], dtype=bool)
        fees = choices.fees
        if fees is not None:
            fees = np.concatenate([[choices.grid.fees[each.cell.type] for each in reservations], fees])
        return replace(choices, pools=np.concatenate([fits, choices.pools]), fees=fees)

    slots = [empty.get(each.id, len(batch)) for each in reservations]
    assigned = match_to_slots(list(map(widened, batch)), [*slots, *free], {})
    return {name: reservations[place] for name, place in assigned.items() if place < len(reservations)}
