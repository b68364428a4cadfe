"""What the user sets."""

from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from zonal_ri.errors import InputError
from zonal_ri.launches.fences import Fences

_MOST_MOVES_AN_HOUR = 100  # their history must fit in an annotation


class Mode(Enum):
    OFF = auto()  # only work out what is being lost
    DRY_RUN = auto()
    ON = auto()


@dataclass(frozen=True, kw_only=True)
class MoveSettings:
    mode: Mode = Mode.ON
    consolidates: bool = False  # whether to make any move that pays, and not only refills
    cluster: str | None = None  # as its instances are tagged; None takes every cluster's for its own
    # Karpenter takes a slot for a Pending pod within its batch of at most 10 s, once the cap has risen.
    settling_time: timedelta = timedelta(minutes=1)
    min_saving: float = 0.01  # USD an hour, for each move
    max_moves_an_hour: int = 20
    move_spot: bool = True
    min_fill: float = 0.0  # the least share of a slot that a replacement in it must use

    def __post_init__(self) -> None:
        Fences(min_fill=self.min_fill)  # raises if it is no share
        if not 0 <= self.min_saving < 1e9:
            raise InputError(f"the least saving must be 0 or more, not {self.min_saving}")
        if not 1 <= self.max_moves_an_hour <= _MOST_MOVES_AN_HOUR:
            raise InputError(
                f"the most moves in an hour must be 1 to {_MOST_MOVES_AN_HOUR}, not {self.max_moves_an_hour}"
            )
