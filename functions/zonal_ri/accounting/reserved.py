"""Which RIs count, and the pools that they make."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from zonal_ri.accounting.platforms import PLATFORMS
from zonal_ri.accounting.pools import TENANCIES, Pool, PoolKey
from zonal_ri.accounting.times import iso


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


@dataclass(frozen=True, kw_only=True)
class Modification:
    id: str
    status: str
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    updated_at: datetime | None


@dataclass(frozen=True)
class Verdict:
    """One RI's part in the count. It counts when there is no reason against it."""

    ri: ReservedInstance
    key: PoolKey | None
    reason: str | None = None
    withheld: bool = False


def judge(
    ris: Sequence[ReservedInstance],
    modifications: Iterable[Modification],
    zone_ids: Mapping[str, str],
    *,
    now: datetime,
    until: datetime,
    lag: timedelta,
) -> list[Verdict]:
    """Decide on every RI. One counts only if it lasts from `now` until `until`."""
    zones = {zone_id: name for name, zone_id in zone_ids.items()}
    changes = _Changes(ris, modifications, now, lag)
    verdicts = []
    for ri in sorted(ris, key=lambda ri: ri.id):
        zone = ri.zone or zones.get(ri.zone_id or "")
        if reason := _why_no_pool(ri, zone):
            verdicts.append(Verdict(ri, None, reason))
            continue
        key = PoolKey(str(zone), ri.instance_type, ri.platform, ri.tenancy)
        if reason := changes.in_flight.get(ri.id):
            verdicts.append(Verdict(ri, key, reason, withheld=True))
        elif reason := changes.replaced.get(ri.id) or _why_not_in_force(ri, now, until):
            verdicts.append(Verdict(ri, key, reason))
        else:
            reason = changes.suspicion(ri)
            verdicts.append(Verdict(ri, key, reason, withheld=reason is not None))
    return verdicts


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
    return Pool(
        key=key,
        zone_id=next((v.ri.zone_id for v in verdicts if v.ri.zone_id), zone_ids.get(key.zone)),
        reserved=reserved,
        withheld=sum(v.ri.count for v in verdicts if v.withheld),
        next_expiry=min((ri.end for ri in counted), default=None),
        slot_cost=round(sum(costs) / reserved, 8) if counted and len(costs) == len(counted) else None,
    )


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


def _why_not_in_force(ri: ReservedInstance, now: datetime, until: datetime) -> str | None:
    if ri.state != "active":
        return f"it is {ri.state}, not active"
    if now < ri.start:
        return f"it does not start until {iso(ri.start)}"
    if ri.end <= now:
        return f"it ended at {iso(ri.end)}"
    if ri.end < until:
        return f"it ends at {iso(ri.end)}, before this count would go stale"
    return None


class _Changes:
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
        states = {ri.id: ri.state for ri in ris}
        explained: set[str] = set()
        for change in modifications:
            if change.status == "failed":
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
        self._newcomers = [
            ri for ri in ris if ri.state == "active" and ri.id not in explained and abs(now - ri.start) < lag
        ]

    def suspicion(self, ri: ReservedInstance) -> str | None:
        """The modifications call lags too, but a target gives itself away: it keeps its source's End."""
        for other in self._newcomers:
            if other.end == ri.end and other.start > ri.start:
                return f"it may be being modified: {other.id} has just started with the same end"
        return None
