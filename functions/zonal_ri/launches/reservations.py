"""The Capacity Reservations that a node class selects, which Karpenter fills before it buys anything."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from zonal_ri.accounting.pools import RESERVED
from zonal_ri.kube import labels
from zonal_ri.kube.node_classes import SelectedReservation
from zonal_ri.kube.quantities import Resources
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches.axes import Cell
from zonal_ri.launches.grid import Grid


class ReservedLaunch(NamedTuple):
    id: str
    cell: Cell  # the On-Demand offering of its type and zone
    labels: Mapping[str, str]  # those in which its node differs from that offering's
    is_block: bool  # a Capacity Block, whose instances no RI covers


def reserved_launches(
    grid: Grid, requirements: Requirements, requests: Resources
) -> Iterator[ReservedLaunch]:
    """Those that a NodePool or NodeClaim allows, whether or not they have an empty slot."""
    for reservation in grid.node_class.reservations:
        cell = grid.axes.cell(reservation.instance_type, reservation.zone)
        own = _labels_of(reservation)
        if not cell or reservation.state != "active" or not all(map(requirements.admits, own, own.values())):
            continue
        rest = Requirements(each for key, each in requirements.items() if key not in own)
        if not grid.why_not([*grid.launch_checks(rest, requests), *grid.obstacles], cell):
            yield ReservedLaunch(reservation.id, cell, own, reservation.reservation_type == "capacity-block")


def count_is_unknown(reservation_id: str) -> str:
    return (
        f"Karpenter fills Capacity Reservation {reservation_id} first, and how many of its slots are empty "
        "was not read: add the output of aws ec2 describe-capacity-reservations, or --commitments"
    )


def _labels_of(reservation: SelectedReservation) -> dict[str, str]:
    return {
        labels.CAPACITY_TYPE: RESERVED,
        labels.RESERVATION_ID: reservation.id,
        labels.RESERVATION_TYPE: reservation.reservation_type,
        labels.RESERVATION_INTERRUPTIBLE: str(reservation.interruptible).lower(),
    }
