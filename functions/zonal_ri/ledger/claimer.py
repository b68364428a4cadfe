"""Getting a claim past expired ones, throttling and a wrong clock. claims.py has the writes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from zonal_ri.accounting import gangs
from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.times import MILLISECOND, Clock, from_millis, to_millis
from zonal_ri.errors import (
    AwsError,
    InputError,
    LedgerFormatError,
    UnavailableError,
)
from zonal_ri.ledger import claims, holders, items
from zonal_ri.ledger.backoff import Backoff
from zonal_ri.ledger.clock import ServerClock
from zonal_ri.ledger.public import read_public
from zonal_ri.ledger.table import Outcome, Table

_ATTEMPTS = 5
_GANG_ATTEMPTS = 20  # each instance that is counted meanwhile costs one


@dataclass(frozen=True, kw_only=True)
class Request:
    """One call of `claim`, however many writes it takes."""

    pool_id: str
    claim_id: str
    ttl: timedelta
    count: int
    holder: str
    named_by_caller: bool  # such a holder may have been given the claim before, and be launching
    tokens: set[str] = field(default_factory=set)  # those that we have offered

    def lease(self, now: int) -> items.Lease:
        """Each has a new token. An earlier one may be about to be removed, or be on an instance already."""
        token = gangs.new_token(self.count) if self.count > 1 else secrets.token_hex(12)
        self.tokens.add(token)
        return items.Lease(token, now + self.ttl // MILLISECOND)

    def claim(self, token: str) -> Claim:
        return Claim(self.pool_id, self.claim_id, token, holder=self.holder)


@dataclass(frozen=True)
class Claimer:
    table: Table
    clock: Clock
    server_clock: ServerClock
    backoff: Backoff

    def one(self, request: Request) -> Claim | None:
        correction = self.server_clock.correction
        first = self.backoff.run(lambda: self._claim(request))
        if not self.server_clock.corrected_since(correction):
            return first
        # We asked with the wrong time, so neither a grant nor a refusal can stand as it is.
        is_ours = first and first.token in request.tokens
        if first and is_ours and (redated := self.backoff.run(lambda: self._redate(request, first))):
            return redated
        second = self.backoff.run(lambda: self._claim(request))
        if first and not second:
            self._give_back(request, first.token)
        return second

    def gang(self, request: Request) -> Claim | None:
        return self.backoff.run(lambda: self._claim_gang(request))

    def release(self, claim: Claim) -> None:
        self.backoff.run(lambda: claims.release(self.table, claim))

    def abandon(self, pool_id: str, claim_id: str, holder: str) -> None:
        """Release whatever a request was granted, though its answer never came."""
        item = self._read_pool(pool_id)
        if item and holders.is_listed(item.stored, claim_id, holder):
            self.release(replace(item.claim(claim_id), holder=holder))

    def _now(self) -> int:
        return to_millis(self.clock())

    def _claim(self, request: Request) -> Claim | None:
        pool_id, claim_id = request.pool_id, request.claim_id
        for _ in range(_ATTEMPTS):
            now = self._now()
            with self._naming_damage(pool_id):
                outcome = claims.take(self.table, pool_id, claim_id, request.holder, request.lease(now), now)
            if not outcome.item:
                read_public(self.table).require_a_sweep(self.table.name)
                return None
            if outcome.written and not holders.is_listed(outcome.item, claim_id, request.holder):
                outcome = self._join(request, items.decode_pool(outcome.item))
                if not outcome.written:
                    continue  # the claim ended first
            if outcome.written:
                return self._granted(request, outcome)
            item = items.decode_pool(outcome.item)
            if self._pruned(item) is item:
                break
        return None

    def _claim_gang(self, request: Request) -> Claim | None:
        """It reads first, which also corrects the clock. Each refusal returns the item to judge next."""
        pool_id, claim_id, count = request.pool_id, request.claim_id, request.count
        item = self._read_pool(pool_id)
        for _ in range(_GANG_ATTEMPTS):
            now = self._now()
            if item is None or claim_id in item.malformed_claims(now):
                return None
            pool = item.offering(from_millis(now))
            earlier = item.claims.get(claim_id)
            if earlier and earlier.expires_at > now and not pool.stale:
                if holders.is_listed(item.stored, claim_id, request.holder):
                    return _held(request, item)
                outcome = self._join(request, item)
            elif pool.available < count:
                return None
            elif earlier or len(item.claims) + count > min(item.free, items.MAX_CLAIMS):
                pruned = self._pruned(item)
                item = None if pruned is item else pruned
                continue
            else:
                lease = request.lease(now)
                with self._naming_damage(pool_id):
                    outcome = claims.take_gang(self.table, item, claim_id, request.holder, lease, now)
            if outcome.written:
                return self._granted(request, outcome)
            item = items.decode_pool(outcome.item) if outcome.item else None
        raise UnavailableError(f"{pool_id} changed under claim {claim_id} {_GANG_ATTEMPTS} times")

    def _join(self, request: Request, item: items.PoolItem) -> Outcome:
        now = self._now()
        if request.claim_id in item.malformed_claims(now):
            return Outcome(False, item.stored)
        if item.claims[request.claim_id].expires_at > now:
            _require_count(request, item.claim(request.claim_id))
        return holders.join(self.table, item, request.claim_id, request.holder, now)

    def _read_pool(self, pool_id: str) -> items.PoolItem | None:
        """By a query, which is the only read that a scheduler's policy allows."""
        public = read_public(self.table)
        if unreadable := public.unreadable.get(pool_id):
            items.decode_pool(unreadable.stored)  # raises, with the cause
        if pool_id not in public.pools:
            public.require_a_sweep(self.table.name)
        return public.pools.get(pool_id)

    def _redate(self, request: Request, claim: Claim) -> Claim | None:
        now = self._now()
        lease = items.Lease(claim.token, now + request.ttl // MILLISECOND)
        outcome = claims.redate(self.table, claim.pool_id, claim.claim_id, lease, now)
        return self._granted(request, outcome) if outcome.written else None

    @contextmanager
    def _naming_damage(self, pool_id: str) -> Iterator[None]:
        try:
            yield
        except AwsError as error:
            # DynamoDB calls the request invalid when `claims` is not a map. Name the true cause.
            if type(error) is not AwsError:
                raise
            if unreadable := read_public(self.table).unreadable.get(pool_id):
                items.decode_pool(unreadable.stored)
            if "document path" in str(error):
                raise LedgerFormatError(
                    f"ledger item {items.pool_key(pool_id).sk} was damaged a moment ago: claim again"
                ) from error
            raise

    def _granted(self, request: Request, outcome: Outcome) -> Claim | None:
        """A condition checks only a few attributes. A grant from a damaged item is given back."""
        token = gangs.tag_of(str(holders.stored_token(outcome.item, request.claim_id)))
        try:
            item = items.decode_pool(outcome.item)
        except LedgerFormatError:
            with suppress(AwsError):  # the damage is the better thing to report, and the claim will expire
                self._give_back(request, token)
            raise
        now = self._now()
        if item.doubt(now) or request.claim_id in item.malformed_claims(now):
            self._give_back(request, token)
            return None
        return _held(request, item)

    def _give_back(self, request: Request, token: str) -> None:
        if not request.named_by_caller:
            self.release(request.claim(token))

    def _pruned(self, item: items.PoolItem) -> items.PoolItem:
        """A condition cannot tell expired claims from open ones. The same item if none was worth removing."""
        # A clock that is ahead would prune other schedulers' open claims, so DynamoDB's must agree.
        now = to_millis(self.server_clock.no_later_than_dynamodb(self.clock()))
        if not item.offering(from_millis(now)).available:
            return item
        return claims.remove_where(self.table, item, lambda lease: lease.expires_at <= now)


def _held(request: Request, item: items.PoolItem) -> Claim:
    claim = replace(item.claim(request.claim_id), holder=request.holder)
    _require_count(request, claim)
    return claim


def _require_count(request: Request, claim: Claim) -> None:
    if claim.count != request.count:
        raise InputError(f"claim {claim.claim_id} is open with a count of {claim.count}, not {request.count}")
