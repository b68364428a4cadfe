"""Writes to a pool's `claims` map. None touches `version`, so claims cannot starve a recount."""

from collections.abc import Callable

from zonal_ri.accounting import gangs
from zonal_ri.accounting.claims import Claim
from zonal_ri.ledger import holders
from zonal_ri.ledger.fields import FORMAT, LATEST_TIME
from zonal_ri.ledger.items import MAX_CLAIMS, Lease, PoolItem, decode_pool, pool_key
from zonal_ri.ledger.table import Item, Outcome, Table

_AT_ONCE = 30  # an expression holds 4 KB
_ATTEMPTS = 3


def take(table: Table, pool_id: str, claim_id: str, holder: str, lease: Lease, now: int) -> Outcome:
    """The whole decision is this one write. It leaves an open claim of that id as it is, for us to join."""
    claim = lease._asdict() | holders.first(holder)
    fresh = "#format = :format AND #valid_until > :now"
    mine = "#claims.#id.#expires_at > :now"
    room = "attribute_not_exists(#claims.#id) AND size(#claims) < #free AND size(#claims) < :most"
    return table.update(
        pool_key(pool_id),
        "SET #claims.#id = if_not_exists(#claims.#id, :claim)",
        f"{fresh} AND ({mine} OR ({room}))",
        values={"format": FORMAT, "now": now, "most": MAX_CLAIMS, "claim": claim},
        names={"id": claim_id},
    )


def take_gang(table: Table, item: PoolItem, claim_id: str, holder: str, gang: Lease, now: int) -> Outcome:
    """One write adds every member. A condition cannot add, so it compares each side with what was read."""
    members = gangs.member_tokens(claim_id, gang.token)
    fresh = "#format = :format AND #valid_until > :now"
    room = "attribute_not_exists(#c.#m0) AND #free >= :free AND size(#c) <= :others"
    others = min(item.free, MAX_CLAIMS) - len(members)
    values: Item = {"format": FORMAT, "now": now, "free": item.free, "others": others}
    for n, token in enumerate(members.values()):
        values[f"m{n}"] = Lease(token, gang.expires_at)._asdict()
    values["m0"] |= holders.first(holder)
    return table.update(
        pool_key(item.pool.key.id),
        "SET " + ",".join(f"#c.#m{n}=:m{n}" for n in range(len(members))),
        f"{fresh} AND {room}",
        values=values,
        names={"c": "claims"} | {f"m{n}": member_id for n, member_id in enumerate(members)},
    )


def redate(table: Table, pool_id: str, claim_id: str, lease: Lease, now: int) -> Outcome:
    """Correct the expiry of a claim taken with a wrong clock, if it is open and the pool is fresh."""
    fresh = "#format = :format AND #valid_until > :now"
    mine = "#claims.#id.#token = :token AND #claims.#id.#expires_at > :now"
    # Another holder has been told the expiry, and may be counting on it.
    harmless = "attribute_not_exists(#claims.#id.#shared) OR #claims.#id.#expires_at <= :expires_at"
    return table.update(
        pool_key(pool_id),
        "SET #claims.#id.#expires_at = :expires_at",
        f"{fresh} AND {mine} AND ({harmless})",
        values={"format": FORMAT, "now": now, **lease._asdict()},
        names={"id": claim_id},
    )


def remove(table: Table, pool_id: str, leases: dict[str, Lease]) -> Outcome:
    """Remove claims by id, unless one has since been claimed again under another token, or ends later."""
    paths = [f"#claims.#c{n}" for n in range(len(leases))]
    same_claims = (
        f"(attribute_not_exists({p}) OR {p}.#token = :t{n} AND {p}.#expires_at <= :e{n})"
        for n, p in enumerate(paths)
    )
    values: Item = {"map": "M"}
    for n, lease in enumerate(leases.values()):
        values |= {f"t{n}": lease.token, f"e{n}": lease.expires_at}
    return table.update(
        pool_key(pool_id),
        f"REMOVE {', '.join(paths)}",
        " AND ".join(["attribute_type(#claims, :map)", *same_claims]),
        values=values,
        names={f"c{n}": claim_id for n, claim_id in enumerate(leases)},
    )


def release(table: Table, claim: Claim) -> None:
    """Give up one caller's hold. The slots are freed if no other caller holds them."""
    alone = {claim.claim_id: claim.token}
    tokens = gangs.member_tokens(claim.claim_id, claim.token) if claim.count > 1 else alone
    # The leader goes first and alone. While it stands, a repeat is told that the gang has all its slots.
    if not holders.leave(table, claim, tokens.pop(claim.claim_id)):
        return
    followers = [(name, Lease(token, LATEST_TIME)) for name, token in tokens.items()]
    for first in range(0, len(followers), _AT_ONCE):
        remove(table, claim.pool_id, dict(followers[first : first + _AT_ONCE]))


def remove_where(table: Table, item: PoolItem, finished: Callable[[Lease], bool]) -> PoolItem:
    """Each write returns the item, so a claim granted meanwhile is judged too."""
    refusals = 0
    while refusals < _ATTEMPTS:
        doomed = [(name, lease) for name, lease in item.claims.items() if finished(lease)]
        if not doomed:
            break
        outcome = remove(table, item.pool.key.id, dict(doomed[:_AT_ONCE]))
        if not outcome.item:
            break
        if not outcome.written:
            refusals += 1
        item = decode_pool(outcome.item)
    return item
