"""Which RIs count, and the pools that they make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from zonal_ri.accounting.instances import UNKNOWN
from zonal_ri.accounting.platforms import PLATFORMS
from zonal_ri.accounting.pools import EXPIRY_WINDOW, POOL_ID, TENANCIES, Pool, PoolKey
from zonal_ri.accounting.times import EPOCH, iso

_HOUR = timedelta(hours=1)
# How far a purchase's End may be from Start + Duration: EC2 rounds End, and takes a second off it.
_ROUNDING = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class ReservedInstance:
    id: str
    zonal: bool
    zone: str | None
    zone_id: str | None
    instance_type: str
    platform: str
    tenancy: str
    count: int
    state: str
    start: datetime
    end: datetime
    slot_cost: float | None
    term: timedelta | None = None  # its Duration, which a modification's target inherits
    offering_class: str | None = None  # standard or convertible
    payment: str | None = None  # such as No Upfront
    # What is wrong with EC2's record. The fields that it concerns hold UNKNOWN, 0 or EPOCH.
    problem: str | None = None

    @property
    def may_be_active(self) -> bool:
        return self.state in ("active", UNKNOWN)

    @property
    def starts_on_the_hour(self) -> bool:
        return not (self.start - EPOCH) % _HOUR

    @property
    def inherited_its_end(self) -> bool:
        """Whether its dates show that it was made from another RI, and not bought."""
        if self.term is None:
            return False
        shortfall = self.term - (self.end - self.start)
        # An RI that is modified in the hour of its purchase gets a target that starts before it did.
        backdated_past_its_source = self.starts_on_the_hour and _ROUNDING < -shortfall < _HOUR
        return shortfall > _ROUNDING or backdated_past_its_source


@dataclass(frozen=True, kw_only=True)
class Modification:
    id: str
    status: str
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    updated_at: datetime | None
    problem: str | None = None  # what is wrong with EC2's record


@dataclass(frozen=True)
class Verdict:
    """One RI's part in the count. It counts when there is no reason against it."""

    ri: ReservedInstance
    key: PoolKey | None
    reason: str | None = None
    withheld: bool = False
    unreadable: bool = False  # the reason is a fault in EC2's record, which someone should look at


def judge(
    ris: Sequence[ReservedInstance],
    modifications: Iterable[Modification],
    zone_ids: Mapping[str, str],
    *,
    now: datetime,
    until: datetime,
    lag: timedelta,
) -> list[Verdict]:
    """Decide on every RI. One counts only if it lasts from `now` until `until`.

    A modification whose record cannot be read gets a verdict too, under its own id.
    """
    zones = {zone_id: name for name, zone_id in zone_ids.items()}
    changes = Changes(ris, modifications, now, lag)
    verdicts = []
    for ri in sorted(ris, key=lambda ri: ri.id):
        zone = ri.zone or zones.get(ri.zone_id or "")
        if ri.problem:
            verdicts.append(_leave_out(ri, zone))
            continue
        if reason := _why_no_pool(ri, zone):
            verdicts.append(Verdict(ri, None, reason))
            continue
        key = PoolKey(str(zone), ri.instance_type, ri.platform, ri.tenancy)
        if not POOL_ID.fullmatch(key.id):
            verdicts.append(Verdict(ri, None, "its zone or type is not a name in EC2", unreadable=True))
        elif reason := changes.in_flight.get(ri.id):
            verdicts.append(Verdict(ri, key, reason, withheld=True))
        elif reason := changes.replaced.get(ri.id) or why_not_in_force(ri, now, until):
            verdicts.append(Verdict(ri, key, reason))
        else:
            reason = changes.suspicion(ri)
            verdicts.append(Verdict(ri, key, reason, withheld=reason is not None))
    return verdicts + [_leave_out_modification(change) for change in changes.unreadable]


def pools_of(verdicts: Iterable[Verdict], zone_ids: Mapping[str, str]) -> dict[PoolKey, Pool]:
    members = defaultdict(list)
    for verdict in verdicts:
        if verdict.key and verdict.ri.count and (verdict.withheld or not verdict.reason):
            members[verdict.key].append(verdict)
    return {key: _pool(key, members[key], zone_ids) for key in sorted(members)}


def _pool(key: PoolKey, verdicts: list[Verdict], zone_ids: Mapping[str, str]) -> Pool:
    counted = [v.ri for v in verdicts if not v.withheld]
    reserved = sum(ri.count for ri in counted)
    costs = [ri.slot_cost * ri.count for ri in counted if ri.slot_cost is not None]
    next_expiry = min((ri.end for ri in counted), default=None)
    return Pool(
        key=key,
        zone_id=next((v.ri.zone_id for v in verdicts if v.ri.zone_id), zone_ids.get(key.zone)),
        reserved=reserved,
        withheld=sum(v.ri.count for v in verdicts if v.withheld),
        next_expiry=next_expiry,
        expiring=sum(ri.count for ri in counted if ri.end - next_expiry <= EXPIRY_WINDOW)
        if next_expiry
        else None,
        slot_cost=round(sum(costs) / reserved, 8) if counted and len(costs) == len(counted) else None,
    )


def _leave_out(ri: ReservedInstance, zone: str | None) -> Verdict:
    """An RI that would not have counted anyway has lost us nothing, and so raises no alarm."""
    if not ri.may_be_active:
        return Verdict(ri, None, f"it is {ri.state}, not active")
    key = PoolKey(str(zone), ri.instance_type, ri.platform, ri.tenancy)
    has_pool = not _why_no_pool(ri, zone) and ri.instance_type != UNKNOWN and POOL_ID.fullmatch(key.id)
    return Verdict(ri, key if has_pool else None, ri.problem, unreadable=ri.zonal)


def _leave_out_modification(change: Modification) -> Verdict:
    no_slots = ReservedInstance(
        id=change.id,
        zonal=True,
        zone=None,
        zone_id=None,
        instance_type=UNKNOWN,
        platform=UNKNOWN,
        tenancy=UNKNOWN,
        count=0,
        state=UNKNOWN,
        start=EPOCH,
        end=EPOCH,
        slot_cost=None,
    )
    return Verdict(no_slots, None, f"it is a modification, and {change.problem}", unreadable=True)


def _why_no_pool(ri: ReservedInstance, zone: str | None) -> str | None:
    if not ri.zonal:
        return "it is regional: a discount in any zone, with no capacity reserved"
    if zone is None:
        return f"its zone, {ri.zone_id}, has no name here: add the output of describe-availability-zones"
    # No instance would ever be matched to these, so every slot would look free.
    if ri.platform not in PLATFORMS:
        return f"no instance billing code is known for its platform, {ri.platform}"
    if ri.tenancy not in TENANCIES:
        return f"its tenancy, {ri.tenancy}, is not one that can be counted"
    return None


def why_not_in_force(ri: ReservedInstance, now: datetime, until: datetime) -> str | None:
    if ri.state != "active":
        return f"it is {ri.state}, not active"
    if now < ri.start:
        return f"it does not start until {iso(ri.start)}"
    if ri.end <= now:
        return f"it ended at {iso(ri.end)}"
    if ri.end < until:
        return f"it ends at {iso(ri.end)}, before this count would go stale"
    return None


class Changes:
    """RIs that are being replaced. A source and its target can both read `active`; only one may count."""

    def __init__(
        self,
        ris: Sequence[ReservedInstance],
        modifications: Iterable[Modification],
        now: datetime,
        lag: timedelta,
    ) -> None:
        self.in_flight: dict[str, str] = {}
        self.replaced: dict[str, str] = {}
        self.unreadable: list[Modification] = []
        states = {ri.id: ri.state for ri in ris}
        explained: set[str] = set()
        for change in modifications:
            if change.status == "failed":
                continue
            if change.problem:
                self.unreadable.append(change)
                for source in change.sources:
                    if states.get(source) == "active":
                        self.in_flight[source] = f"it may be being modified: {change.id} cannot be read"
                continue
            explained.update(change.targets)
            fulfilled = change.status == "fulfilled"
            arrived = change.targets and all(states.get(t) in ("active", "retired") for t in change.targets)
            recent = change.updated_at is not None and now - change.updated_at < lag
            for source in change.sources:
                if not fulfilled or (not arrived and (recent or states.get(source) == "active")):
                    self.in_flight[source] = f"it is being modified ({change.id})"
                else:
                    self.replaced[source] = f"modification {change.id} replaced it"
        self.unexplained = {ri.id: ri for ri in ris if ri.id not in explained and _new_target(ri, now, lag)}
        # A source has gone, and no modification says where. Its targets may already have targets of theirs.
        self._behind = any(
            now - lag < ri.end <= now or (ri.state == "retired" and ri.id in self.in_flight)
            for ri in ris
            if ri.id not in self.replaced
        )

    def suspicion(self, ri: ReservedInstance) -> str | None:
        """The modifications call lags too, but a target gives itself away: it keeps its source's End."""
        for target in self.possible_targets(ri):
            return f"it may be being modified: {target.id} has just started with the same end"
        return None

    def possible_targets(self, ri: ReservedInstance) -> Iterator[ReservedInstance]:
        for target in self.unexplained.values():
            if target.id != ri.id and target.end == ri.end and self._may_be_source(ri, target):
                yield target

    def _may_be_source(self, ri: ReservedInstance, target: ReservedInstance) -> bool:
        if target.start - ri.start > _ROUNDING:
            return True
        # Within one hour, Start cannot tell a source from its target, since the target's is backdated.
        if not (target.starts_on_the_hour and target.inherited_its_end):
            return False
        return ri.id not in self.unexplained or self._behind


def _new_target(ri: ReservedInstance, now: datetime, lag: timedelta) -> bool:
    """A modification takes effect from the top of the hour, so a target can be an hour old when it shows."""
    recent = -lag < now - ri.start < _HOUR + lag
    return ri.may_be_active and recent and (ri.inherited_its_end or ri.term is None)
