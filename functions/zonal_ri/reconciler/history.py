"""Adding a sweep to the day's slot-hours. It comes after the counts, and none of them rests on it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.history import Day, Reading, Survey
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Damage, Offering
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.reserved import Verdict
from zonal_ri.accounting.times import MAX_SKEW, from_millis, iso
from zonal_ri.accounting.users import NOT_RECORDED, Elsewhere, Use, User, users_of
from zonal_ri.errors import LedgerFormatError, UnavailableError
from zonal_ri.ledger import fields, history
from zonal_ri.ledger.history import DayItem
from zonal_ri.ledger.table import Item
from zonal_ri.reconciler.recount import Reconciler
from zonal_ri.reconciler.reservations import Reservations

_ATTEMPTS = 5  # the next sweep counts the time of one that gives up


def survey_of(
    reservations: Reservations, offerings: Iterable[Offering], read_at: int, valid_until: int
) -> Survey:
    """`offerings` are the pools that the sweep recounted. The slots of any other are unknown."""
    used = {offering.pool_id: offering.used for offering in offerings if not offering.stale}
    verdicts = defaultdict(list)
    for verdict in reservations.verdicts:
        if verdict.key:
            verdicts[verdict.key].append(verdict)
    now, until = from_millis(read_at), from_millis(valid_until)
    readings = {}
    for key, its_verdicts in verdicts.items():
        in_doubt = sum(verdict.ri.count for verdict in its_verdicts if _in_doubt(verdict, now, until))
        pool = reservations.pools.get(key)
        reserved = pool.reserved if pool else 0
        if pool and reserved and key.id in used:
            filled = min(used[key.id], reserved)
            why_no_cost = _why_no_cost(its_verdicts)
            reading = Reading(filled, reserved - filled, in_doubt, pool.slot_cost, why_no_cost)
            readings[key.id] = reading._replace(running=used[key.id])
        elif reserved or in_doubt:
            readings[key.id] = Reading(unknown=reserved + in_doubt)
    return Survey(read_at, valid_until, readings)


def holders_in(sightings: Mapping[PoolKey, Iterable[Sighting]]) -> dict[str, list[Instance]]:
    """By pool id: the instances that the sweep saw in it, each once."""
    return {
        key.id: list({i.id: i for each in seen if (i := each.instance) and i.fills(key)}.values())
        for key, seen in sightings.items()
    }


def with_users(
    survey: Survey,
    offerings: Iterable[Offering],
    holders: Mapping[str, list[Instance]],
    tag: str | None,
    elsewhere: Elsewhere,
) -> Survey:
    readings = dict(survey.readings)
    for pool in offerings:
        reading = readings.get(pool.pool_id)
        if reading and reading.used:
            seen = holders.get(pool.pool_id, [])
            users = users_of(pool.pool_id, seen, tag, elsewhere)
            if pool.used > len(seen):  # the ledger is slow to forget an instance that EC2 does not show
                users[User(NOT_RECORDED)] = Use(unpriced=pool.used - len(seen))
            readings[pool.pool_id] = reading._replace(users=users)
    return survey._replace(readings=readings)


def _in_doubt(verdict: Verdict, now: datetime, until: datetime) -> bool:
    """Whether the RI is left out of the count although it may be paid for."""
    ri = verdict.ri
    about_to_end = ri.state == "active" and ri.start <= now < ri.end < until
    return verdict.withheld or verdict.unreadable or about_to_end


def _why_no_cost(verdicts: Iterable[Verdict]) -> str | None:
    for verdict in verdicts:
        if not verdict.reason and verdict.ri.count and verdict.ri.slot_cost is None:
            return f"RI {verdict.ri.id} has no price in USD, as when a modification hides its upfront payment"
    return None


def record(reconciler: Reconciler, survey: Survey) -> Damage | None:
    """One read and one write. Returns what was wrong with the day's item, if anything."""
    table, name = reconciler.store.table, history.day_key(survey.read_at).id
    stored = history.stored_day(table, survey.read_at)
    for _ in range(_ATTEMPTS):
        if fields.of_later_format(stored):
            return Damage(name, "it has a later format, so this sweep is not in the history")
        item, fault = _usable(stored, survey, reconciler.now())
        last_at = item.day.last.read_at
        if last_at > reconciler.now() + MAX_SKEW:
            # Either clock may be the wrong one. Waiting loses hours, but counts none twice and none as idle.
            raise LedgerFormatError(f"{name} already runs to {iso(from_millis(last_at))}: a clock was wrong")
        if last_at > survey.read_at:
            return None  # a later sweep has counted this time
        written, stored = history.save_day(table, item._replace(day=item.day.extended_to(survey)), stored)
        # A write that boto3 resent is refused the second time.
        if written or stored.get("last_at") == survey.read_at:
            if item.why_no_users:
                return Damage(name, f"{item.why_no_users}. They were started again")
            return Damage(name, f"{fault}. It was started again") if fault else None
    raise UnavailableError(f"{name}: lost the race to write it {_ATTEMPTS} times")


def _usable(stored: Item, survey: Survey, now: int) -> tuple[DayItem, str | None]:
    """The day so far, or a new one and what was wrong with the old."""
    new = Day.starting_with(survey)
    if not stored:
        return DayItem(new, {}), None
    try:
        item = history.read_day(stored)
    except LedgerFormatError as error:
        return DayItem(new, {}, restarted=str(error)), str(error)
    if item.day.first_at == item.day.last.read_at > now + MAX_SKEW:  # it holds no hours, so none is lost
        return item._replace(day=new), "it was dated in the future by a sweep whose clock was wrong"
    return item, None
