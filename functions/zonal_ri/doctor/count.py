"""The ledger's count beside EC2's, and the RIs themselves.

The two differ in any busy fleet, so only a difference that lag cannot explain is a fault:

    ────────────────┬───── lag ─────┬──────────────────┬──►
    must be counted │     may be    the pool's sweep   now
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.pools import EXPIRY_WINDOW, PoolKey
from zonal_ri.accounting.reserved import Verdict
from zonal_ri.accounting.times import MILLISECOND, from_millis, to_millis
from zonal_ri.doctor.aws_view import AwsView, LedgerState
from zonal_ri.doctor.findings import Findings, counted, failed, ok, some, span, unknown, warning
from zonal_ri.doctor.ledger import RUN_A_SWEEP

NEAR_THE_END = timedelta(days=30)
_BACKDATING = timedelta(hours=1)  # a modification takes effect from the top of the hour
_REPORT_IT = (
    f"{RUN_A_SWEEP}. If the difference stays, report it with the output of `zonal-ri explain POOL_ID`"
)


@dataclass(frozen=True, kw_only=True)
class _Comparison:
    """One pool, as the ledger and EC2 each have it."""

    pool_id: str
    used: int
    running: int
    fewest: int  # the instances that the ledger has had time to count
    most: int  # with those that have stopped or ended, which it may not have heard of
    recounted_lately: bool  # so the ledger may know of a change that EC2 has not shown to us
    reserved: int
    owned: int
    ris_are_changing: bool

    @property
    def instances(self) -> str:
        return f"{self.pool_id} has {self.used:,} in the ledger and {self.running:,} in EC2"

    @property
    def slots(self) -> str:
        return f"{self.pool_id} has {self.reserved:,} in the ledger and {self.owned:,} in EC2"


def count(view: AwsView) -> Findings:
    state, census = view.ledger(), view.census()
    caller = view.caller.if_known(patience=1)
    if caller and state.snapshot.account not in (None, caller.account):
        saw = f"The ledger counts account {state.snapshot.account}, and the caller is in {caller.account}"
        yield unknown(saw, "Run doctor in the ledger's account")
        return
    pools = list(_compare(state, census, view.settings.lag))
    if not pools and (state.snapshot.offerings or not state.snapshot.complete):
        yield unknown("No pool is fresh, so there is no count to compare", "Mend the ledger first")
        return
    yield ok(
        f"In {counted(len(pools), 'pool')}, the ledger counts "
        f"{counted(sum(pool.used for pool in pools), 'instance')} and "
        f"{counted(sum(pool.reserved for pool in pools), 'slot')}. EC2 shows "
        f"{sum(pool.running for pool in pools):,} and {sum(pool.owned for pool in pools):,}"
    )
    yield from _instances_apart(pools)
    yield from _slots_apart(pools)
    if unmatched := census.unknown_platforms():
        yield warning(
            some((f"{each.id} is in no pool: {each.why_no_slot()}" for each in unmatched), "; ", most=3),
            "If an RI does cover such an instance, its slot is wrongly offered: report the billing code",
        )


def _instances_apart(pools: list[_Comparison]) -> Findings:
    missed, in_doubt, kept, lagging = [], [], [], []
    for pool in pools:
        if pool.used < pool.fewest and pool.recounted_lately:
            in_doubt.append(pool.instances)
        elif pool.used < pool.fewest:
            missed.append(pool.instances)
        elif pool.used > pool.most and not pool.recounted_lately:
            kept.append(pool.instances)
        elif pool.used != pool.running and pool.reserved:
            lagging.append(pool.instances)
    if lagging:
        yield ok(f"Lag can explain that {_each(lagging)}")
    if missed:
        yield failed(f"The ledger misses instances, so it can offer taken slots: {_each(missed)}", _REPORT_IT)
    if kept:
        yield warning(f"The ledger counts instances that EC2 lacks: {_each(kept)}", _REPORT_IT)
    if in_doubt:
        saw = f"A count that has just changed is below EC2's, which may be trailing: {_each(in_doubt)}"
        yield unknown(saw, "Run doctor again in two minutes")


def _slots_apart(pools: list[_Comparison]) -> Findings:
    steady = [pool for pool in pools if not pool.ris_are_changing]
    if changing := [pool.slots for pool in pools if pool.ris_are_changing and pool.reserved != pool.owned]:
        yield ok(f"RIs are starting, ending or being modified: {_each(changing)}")
    if unowned := [pool.slots for pool in steady if pool.reserved > pool.owned]:
        yield failed(f"The ledger has slots that no RI gives: {_each(unowned)}", _REPORT_IT)
    if unseen := [pool.slots for pool in steady if pool.reserved < pool.owned]:
        yield warning(f"The ledger lacks slots that the RIs give: {_each(unseen)}", _REPORT_IT)


def _compare(state: LedgerState, census: Census, lag: timedelta) -> Iterable[_Comparison]:
    """A stale pool offers nothing, and a damaged one is the ledger's finding, so neither is compared."""
    header = state.public.header
    listed = Counter(instance.pool for instance in census.instances)
    verdicts = defaultdict[PoolKey | None, list[Verdict]](list)
    for verdict in census.verdicts:
        verdicts[verdict.key].append(verdict)

    def are_changing(key: PoolKey, swept_at: int, valid_until: int) -> bool:
        since = from_millis(swept_at) - lag
        until = census.now + (valid_until - swept_at) * MILLISECOND
        return any(_is_changing(verdict, since, until) for verdict in verdicts[key])

    for offering in state.snapshot.offerings:
        item = state.public.pools[offering.pool_id]
        key = item.pool.key
        if offering.stale:
            continue
        live = census.offering(key)
        # AWS does not promise a new launch time on a restart, so a pending instance is never overdue.
        settled = [each for each in census.holders.get(key, []) if each.state != "pending"]
        # With no RI of its type left, EC2 was not asked for the pool's instances.
        was_listed = bool(verdicts[key])
        yield _Comparison(
            pool_id=key.id,
            used=item.used,
            running=live.used,
            fewest=sum(each.launched_at < offering.observed_at - lag for each in settled),
            most=listed[key] if was_listed else item.used,
            recounted_lately=item.counted_within(lag // MILLISECOND, to_millis(state.now)),
            reserved=offering.reserved,
            owned=live.reserved,
            ris_are_changing=bool(offering.withheld) or are_changing(key, item.observed_at, item.valid_until),
        )
    snapshot = state.snapshot
    known = {each.pool_id for each in snapshot.offerings} | {each.pool_id for each in snapshot.damage}
    for key, pool in census.pools.items():
        if snapshot.complete and key.id not in known:
            running = len(census.holders.get(key, []))
            yield _Comparison(
                pool_id=key.id,
                used=0,
                running=running,
                fewest=0,
                most=running,
                recounted_lately=False,
                reserved=0,
                owned=pool.reserved,
                ris_are_changing=are_changing(key, header.swept_at, header.valid_until),
            )


def _is_changing(verdict: Verdict, since: datetime, until: datetime) -> bool:
    ri = verdict.ri
    started = ri.start > (since - _BACKDATING if ri.inherited_its_end else since)
    return verdict.withheld or (started and ri.may_be_active) or since - _BACKDATING < ri.end < until


def _each(lines: Iterable[str]) -> str:
    return some(lines, "; ", most=3)


def ris(view: AwsView) -> Findings:
    census = view.census()
    owned = [each for each in census.verdicts if each.key and (each.withheld or not each.reason)]
    left_out = [
        f"{each.ri.id}: {each.reason}"
        for each in census.verdicts
        if each.ri.zonal and each.ri.may_be_active and (each.unreadable or not each.key)
    ]
    if owned:
        first_end = min(each.ri.end for each in owned)
        slots = sum(each.ri.count for each in owned)
        yield ok(
            f"EC2 shows {counted(len(owned), 'Zonal RI')} of {counted(slots, 'slot')}. "
            f"The first ends on {first_end:%Y-%m-%d}, in {span(first_end - census.now)}"
        )
    else:
        yield warning(
            f"EC2 shows {counted(len(census.verdicts), 'RI')} in {view.region}, and no active Zonal RI, so "
            "there is no slot to fill",
            "Check the account and --region. `zonal-ri report` says why each RI is skipped",
        )
    if left_out:
        yield warning(f"Active RIs are left out: {_each(left_out)}", "Run `zonal-ri explain RI_ID` for each")
    yield from _ending(census, [each for each in owned if each.ri.end - census.now < NEAR_THE_END])


def _ending(census: Census, ending: list[Verdict]) -> Findings:
    """A queued purchase renews the slots of its pool that end when it starts."""
    queued = [each for each in census.verdicts if each.ri.state == "queued"]
    unspent = {each.ri.id: each.ri.count for each in queued}
    lapsing = []
    for verdict in sorted(ending, key=lambda each: each.ri.end):
        ri, slots = verdict.ri, verdict.ri.count
        for purchase in queued:
            if purchase.key == verdict.key and abs(purchase.ri.start - ri.end) <= EXPIRY_WINDOW:
                renewed = min(slots, unspent[purchase.ri.id])
                unspent[purchase.ri.id] -= renewed
                slots -= renewed
        if slots and verdict.key:
            lapsing.append(
                f"{counted(slots, 'slot')} of {verdict.key.id} in {span(ri.end - census.now)} ({ri.id})"
            )
    if lapsing:
        yield warning(
            f"Ending with no purchase queued: {some(lapsing, '; ')}",
            "Queue a purchase for that time, or expect the work on those slots to cost the On-Demand price",
        )
    elif ending:
        yield ok(f"A purchase is queued for each slot that ends within {NEAR_THE_END.days} days")
