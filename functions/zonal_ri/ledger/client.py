"""The scheduler's view of the ledger."""

import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from zonal_ri import aws
from zonal_ri.accounting.claims import DEFAULT_TTL, Claim, check_count, check_ids, check_name, check_ttl
from zonal_ri.accounting.offerings import Damage, Offering, Snapshot
from zonal_ri.accounting.times import Clock, to_millis
from zonal_ri.accounting.users import Work
from zonal_ri.errors import (
    InputError,
    ZonalRiError,
)
from zonal_ri.ledger import elsewhere, history, items, marks
from zonal_ri.ledger.backoff import Backoff
from zonal_ri.ledger.claimer import Claimer, Request
from zonal_ri.ledger.clock import ServerClock
from zonal_ri.ledger.launch_errors import may_have_launched
from zonal_ri.ledger.public import read_public
from zonal_ri.ledger.table import Table

_MOST_UNANSWERED = 10_000


class Ledger:
    """One account and Region's free slots. Safe to share between threads.

    The default client gives up within seconds. Pass a `region`, or a boto3 DynamoDB `client` for other
    timeouts or credentials. The time is the system's, corrected by DynamoDB's; a `clock` that
    you pass is trusted as it is. `sleep` and `random` make the pauses after throttling.
    """

    def __init__(
        self,
        table: str,
        *,
        region: str | None = None,
        client: Any = None,
        clock: Clock | None = None,
        sleep: Callable[[float], None] = time.sleep,
        random: Callable[[], float] = random.random,
    ) -> None:
        if region is not None and client is not None:
            raise InputError("pass a region or a client, not both: a client has its own Region")
        self._server_clock = ServerClock()
        self._clock = clock or self._server_clock
        client = client or aws.client("dynamodb", aws.IMPATIENT, region=region)
        self._table = Table(table, client, None if clock else self._server_clock)
        self._claimer = Claimer(self._table, self._clock, self._server_clock, Backoff(sleep, random))
        # The holder of each call of `claim` that raised, by pool id and claim id. The ledger may have
        # listed it, so the next call takes it over. Otherwise a lone caller would share with itself.
        self._unanswered: dict[tuple[str, str], str] = {}

    def offerings(self) -> list[Offering]:
        """Every pool, the full and the stale included. One whose item cannot be read is left out."""
        return list(self.snapshot().offerings)

    def snapshot(self) -> Snapshot:
        """The offerings, with what it takes to tell "no RI" from "no news"."""
        public = read_public(self._table)
        snapshot = public.snapshot(self._clock())  # after the read, which may have corrected the clock
        public.require_a_sweep(self._table.name)
        return replace(snapshot, clock_correction=self._server_clock.correction)

    def claim(
        self,
        pool_id: str,
        claim_id: str,
        ttl: timedelta = DEFAULT_TTL,
        *,
        count: int = 1,
        holder: str | None = None,
    ) -> Claim | None:
        """Hold `count` slots for one launch, all or none. None if the pool has too few, or is stale or gone.

        Claiming an open `claim_id` again returns the same claim, and does not extend it. Each call is
        another holder of it, unless it names the same `holder` as an earlier one.
        """
        check_ids(pool_id, claim_id)
        check_ttl(ttl)
        check_count(count)
        if holder is not None:
            check_name("holder", holder)
        request = Request(
            pool_id=pool_id,
            claim_id=claim_id,
            ttl=ttl,
            count=count,
            holder=holder or self._unanswered.pop((pool_id, claim_id), None) or secrets.token_hex(12),
            named_by_caller=holder is not None,
        )
        try:
            return self._claimer.one(request) if count == 1 else self._claimer.gang(request)
        except BaseException:
            if holder is None:
                self._remember_unanswered(request)
            raise

    def release(self, claim: Claim) -> None:
        """Give up a claim whose launch failed. Its slots are free once no caller holds it. Safe to repeat."""
        if not isinstance(claim, Claim) or not isinstance(claim.token, str) or not claim.token:
            raise InputError(f"release takes a Claim with its token, not {claim!r}")
        check_ids(claim.pool_id, claim.claim_id)
        if claim.holder is not None:
            check_name("holder", claim.holder)
        self._claimer.release(claim)

    def abandon(self, pool_id: str, claim_id: str) -> None:
        """After `claim` has raised, release whatever that call was granted. Other holders keep theirs."""
        if holder := self._unanswered.pop((pool_id, claim_id), None):
            self._claimer.abandon(pool_id, claim_id, holder)

    @contextmanager
    def claiming(
        self, pool_id: str, claim_id: str, ttl: timedelta = DEFAULT_TTL, *, count: int = 1
    ) -> Iterator[Claim | None]:
        """`claim`, as a block that releases the claim if it raises, unless the launch may have happened."""
        claim = self.claim(pool_id, claim_id, ttl, count=count)
        try:
            yield claim
        except Exception as error:
            if claim:
                self._release_after(error, claim)
            raise

    def mark_unavailable(self, instance_type: str, zone: str, capacity_type: str) -> None:
        """Hide an offering from every scheduler for 3 minutes, after EC2 had no capacity for it.

        Free RI slots stay on offer, because their capacity is reserved.
        """
        key = marks.key_of(instance_type, zone, capacity_type)
        correction = self._server_clock.correction
        mark = marks.put(self._table, key, self._now())
        if self._server_clock.corrected_since(correction):
            marks.overwrite(self._table, key, mark, self._now())

    def unavailable(self) -> frozenset[tuple[str, str, str]]:
        """The (instance type, zone, capacity type) of each offering that is marked now."""
        return self._marks().marked

    def latest_day(self) -> history.DayItem | None:
        """The newest day of the history, which says who used the slots at the last sweep."""
        return history.latest_day(self._table, self._now())

    def damaged_marks(self) -> tuple[Damage, ...]:
        """The marks that `unavailable` leaves out."""
        return self._marks().damage

    def publish_costs_elsewhere(self, cluster: str, work: Mapping[tuple[str, str], Work]) -> None:
        """For `sync`, by pool id and generated NodePool. The sweeps add them to the history."""
        elsewhere.put(self._table, cluster, work, self._now())

    def _remember_unanswered(self, request: Request) -> None:
        if len(self._unanswered) >= _MOST_UNANSWERED:
            self._unanswered.clear()  # a hold that we forget only lasts until its claim expires
        self._unanswered[request.pool_id, request.claim_id] = request.holder

    def _release_after(self, error: Exception, claim: Claim) -> None:
        kept = f"claim {claim.claim_id} was not released, and will expire"
        if may_have_launched(error):
            error.add_note(f"{kept}: the launch may have happened")
            return
        try:
            self.release(claim)
        except ZonalRiError as failure:
            error.add_note(f"{kept}: {failure}")

    def _now(self) -> int:
        return to_millis(self._clock())

    def _marks(self) -> marks.Marks:
        stored = list(self._table.query(items.MARKS))  # first, because it may correct the clock
        return marks.decode(stored, self._now())
