"""Which NodeClaim has a slot in which pool, and the ledger's claims that hold those slots."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.offerings import Offering
from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger.client import Ledger
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.scheduling.assigner import Assigner, Assignment
from zonal_ri.scheduling.choices import Choices

_LONGEST_CLAIM_ID = 63
_HASHED_NAME = re.compile(f"[0-9a-f]{{{_LONGEST_CLAIM_ID}}}")


def claimed_earlier(
    pools: Sequence[Offering], batch: Sequence[Choices], open_claims: Iterable[Claim]
) -> dict[str, int]:
    """A second run must find the pools that the first claimed, or one launch would take two slots."""
    positions = {pool.pool_id: position for position, pool in enumerate(pools)}
    by_id = {claim.claim_id: claim for claim in open_claims if claim.pool_id in positions}
    found = {}
    for choices in batch:
        claim = by_id.get(_claim_id(choices.name))
        if claim and claim.count == 1 and choices.pools[positions[claim.pool_id]]:
            found[choices.name] = positions[claim.pool_id]
    return found


@dataclass
class Slots:
    """NodeClaims are known here by name, and pools by their position."""

    _pools: Sequence[Offering]
    _batch: Sequence[Choices]
    _from_earlier_run: Mapping[str, int]
    _assigner: Assigner
    _free: list[int]
    _assignment: Assignment
    claims: dict[str, Claim] = field(default_factory=dict)  # those that this run holds
    _held: dict[str, int] = field(default_factory=dict)  # the assigned slots that this run has claimed
    _unanswered: tuple[str, str] | None = None  # the pool id and claim id of a call under way

    @classmethod
    def assigned(
        cls,
        pools: Sequence[Offering],
        batch: Sequence[Choices],
        earlier: Mapping[str, int],
        assigner: Assigner,
    ) -> Self:
        free = [pool.available for pool in pools]
        waiting = [choices for choices in batch if choices.name not in earlier]
        return cls(pools, batch, earlier, assigner, free, assigner.assign(waiting, free, {}))

    def launch_without_slot(self, choices: Choices) -> BilledAs | None:
        return self._assignment.without_slot.get(choices.name, choices.fallback)

    def pool_of(self, name: str) -> Offering | None:
        position = self._from_earlier_run.get(name, self._assignment.in_slots.get(name))
        return None if position is None else self._pools[position]

    def on_offer(self) -> Iterator[Offering]:
        """A pool for each slot that the batch may fill, whether or not it does."""
        for pool, free in zip(self._pools, self._free, strict=True):
            yield from [pool] * free
        for position in self._from_earlier_run.values():
            yield self._pools[position]

    def assigned_in(self, pool: Offering) -> int:
        """How many of the pool's free slots this run gives out."""
        return sum(self._pools[position] is pool for position in self._assignment.in_slots.values())

    def take_claims(self, ledger: Ledger, ttl: timedelta) -> None:
        """Claim each assigned slot. When another scheduler got there first, assign again.

        A pool that refuses a claim is capped at what we hold in it, so it refuses only once, and this ends.
        If the ledger fails, only the slots that were claimed stay assigned.
        """
        try:
            self._join_earlier_runs(ledger, ttl)
            while sold_out := self._claim_assigned(ledger, ttl):
                held_in = Counter(self._held.values())
                for position in sold_out:
                    self._free[position] = held_in[position]
                self._reassign()
                self._release_reassigned(ledger)
        except ZonalRiError:
            self._forget_earlier_runs_not_joined()
            self._assignment = self._assignment._replace(in_slots=self._held)
            held_in = Counter(self._held.values())
            self._free = [held_in[position] for position in range(len(self._pools))]
            raise

    def release_claims(self, ledger: Ledger) -> None:
        """Give up this run's holds. A claim that another run holds too stays, since that may be launching."""
        for claim in self.claims.values():
            ledger.release(claim)
        if self._unanswered:  # the ledger may have granted it, though we did not hear
            ledger.abandon(*self._unanswered)

    def _join_earlier_runs(self, ledger: Ledger, ttl: timedelta) -> None:
        """Claim their slots again, so that their failure cannot free a slot that this run launches into."""
        for name, position in self._from_earlier_run.items():
            self._claim(ledger, name, position, ttl)
        if self._from_earlier_run.keys() - self.claims.keys():
            self._forget_earlier_runs_not_joined()
            self._reassign()

    def _forget_earlier_runs_not_joined(self) -> None:
        earlier = self._from_earlier_run
        self._from_earlier_run = {name: earlier[name] for name in earlier if name in self.claims}

    def _reassign(self) -> None:
        waiting = [choices for choices in self._batch if choices.name not in self._from_earlier_run]
        self._assignment = self._assigner.assign(waiting, self._free, self._held)

    def _claim(self, ledger: Ledger, name: str, position: int, ttl: timedelta) -> bool:
        self._unanswered = (self._pools[position].pool_id, _claim_id(name))
        if claim := ledger.claim(*self._unanswered, ttl):
            self.claims[name] = claim
        self._unanswered = None
        return claim is not None

    def _claim_assigned(self, ledger: Ledger, ttl: timedelta) -> set[int]:
        """Returns the pools that refused."""
        sold_out = set()
        for name, position in self._assignment.in_slots.items():
            if name in self._held or position in sold_out:
                continue
            if self._claim(ledger, name, position, ttl):
                self._held[name] = position
            else:
                sold_out.add(position)
        return sold_out

    def _release_reassigned(self, ledger: Ledger) -> None:
        for name, position in list(self._held.items()):
            if self._assignment.in_slots.get(name) != position:
                del self._held[name]
                ledger.release(self.claims.pop(name))


def _claim_id(name: str) -> str:
    """The name, or its hash if it cannot be a claim id.

    A name that looks like a hash is hashed too, or it could share its id with the name that has that hash.
    """
    if len(name) <= _LONGEST_CLAIM_ID and name.isprintable() and not _HASHED_NAME.fullmatch(name):
        return name
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:_LONGEST_CLAIM_ID]
