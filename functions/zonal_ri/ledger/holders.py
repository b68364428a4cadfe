"""Callers that share a claim id share its slots, so a claim lists its holders and only the last ends it.

    A takes it       {token, expires_at, holders: {A}}
    B joins          {token, expires_at, holders: {A, B}, shared}
    A fails          {token, expires_at, holders: {B}, shared}
    B fails          the claim is removed

A shared claim with no `holders` has some that are not listed. No release ends it: it is counted, or it
expires. A gang's holders are listed on its leader.
"""

import hashlib

from zonal_ri.accounting.claims import Claim
from zonal_ri.ledger.fields import FORMAT
from zonal_ri.ledger.items import MAX_CLAIMS, PoolItem, pool_key
from zonal_ri.ledger.table import Item, Outcome, Table

# A caller that keeps repeating its claim must not fill the pool's item.
MAX_HOLDERS = 16


def first(holder: str) -> Item:
    """What a new claim stores beside its lease."""
    return {"holders": {_key(holder): True}}


def is_listed(item: Item, claim_id: str, holder: str) -> bool:
    return _key(holder) in (_listed(item, claim_id) or {})


def stored_token(item: Item, claim_id: str) -> object:
    return _stored(item, claim_id).get("token")


def join(table: Table, item: PoolItem, claim_id: str, holder: str, now: int) -> Outcome:
    """Add a holder to the claim that `item` shows, if that claim is still open."""
    fresh = "#format = :format AND #valid_until > :now"
    same_claim = "#claims.#id.#token = :token AND #claims.#id.#expires_at > :now"
    share = "SET #claims.#id.#shared = :true"
    if _can_list_another(item, claim_id):
        change = f"{share}, #claims.#id.#holders.#holder = :true"
        condition = f"{fresh} AND {same_claim} AND attribute_exists(#claims.#id.#holders)"
    else:
        change = f"{share} REMOVE #claims.#id.#holders"
        condition = f"{fresh} AND {same_claim}"
    return table.update(
        pool_key(item.pool.key.id),
        change,
        condition,
        values={"format": FORMAT, "now": now, "token": item.claims[claim_id].token, "true": True},
        names={"id": claim_id, "holder": _key(holder)},
    )


def leave(table: Table, claim: Claim, token: str) -> bool:
    """Give up one caller's hold on the claim that is stored with `token`. Returns whether it has gone."""
    item = _end_if_last(table, claim, token).item
    if claim.holder and is_listed(item, claim.claim_id, claim.holder):
        item = _unlist(table, claim, claim.holder, token).item
        if _listed(item, claim.claim_id) == {}:  # the others have left meanwhile
            item = _end_if_last(table, claim, token).item
    return stored_token(item, claim.claim_id) != token


def _end_if_last(table: Table, claim: Claim, token: str) -> Outcome:
    values: Item = {"token": token, "none": 0}
    names = {"id": claim.claim_id}
    all_have_left = "attribute_exists(#claims.#id.#holders) AND size(#claims.#id.#holders) = :none"
    if claim.holder:
        alone = "attribute_exists(#claims.#id.#holders.#holder) AND size(#claims.#id.#holders) = :one"
        values["one"] = 1
        names["holder"] = _key(claim.holder)
    else:
        # Every holder has the token, so on a shared claim this may be a repeat by one that has left.
        alone = "attribute_not_exists(#claims.#id.#shared)"
    condition = f"#claims.#id.#token = :token AND ({alone} OR {all_have_left})"
    return table.update(pool_key(claim.pool_id), "REMOVE #claims.#id", condition, values, names)


def _unlist(table: Table, claim: Claim, holder: str, token: str) -> Outcome:
    return table.update(
        pool_key(claim.pool_id),
        "REMOVE #claims.#id.#holders.#holder",
        "#claims.#id.#token = :token AND attribute_exists(#claims.#id.#holders.#holder)",
        values={"token": token},
        names={"id": claim.claim_id, "holder": _key(holder)},
    )


def _can_list_another(item: PoolItem, claim_id: str) -> bool:
    listed = _listed(item.stored, claim_id)
    if listed is None:  # its taker did not list itself, or it has had too many holders
        return False
    in_the_pool = sum(len(_listed(item.stored, each) or {}) for each in item.claims)
    return len(listed) < MAX_HOLDERS and in_the_pool < MAX_CLAIMS


def _key(holder: str) -> str:
    """Of one length, however long the caller's name for itself is."""
    return hashlib.sha256(holder.encode()).hexdigest()[:12]


def _listed(item: Item, claim_id: str) -> Item | None:
    listed = _stored(item, claim_id).get("holders")
    return listed if isinstance(listed, dict) else None


def _stored(item: Item, claim_id: str) -> Item:
    """Empty if the claim has gone or is damaged. The rest of the item need not be readable."""
    claims = item.get("claims")
    claim = claims.get(claim_id) if isinstance(claims, dict) else None
    return claim if isinstance(claim, dict) else {}
