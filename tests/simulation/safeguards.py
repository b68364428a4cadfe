"""Each safeguard, as the edit to the real source that removes it."""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from tests.simulation.mutation import edited
from zonal_ri.accounting import evidence, reserved
from zonal_ri.inventory import ec2
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.ledger import claims, fields, header, holders, items, public, repairs
from zonal_ri.ledger.backoff import Backoff
from zonal_ri.ledger.claimer import Claimer, Request
from zonal_ri.ledger.clock import ServerClock
from zonal_ri.ledger.store import Store
from zonal_ri.reconciler import audit, changes, recount, reservations
from zonal_ri.reconciler.listings import Lister
from zonal_ri.reconciler.repair import Repairer
from zonal_ri.reconciler.sweep import _Sweep


class Safeguard(NamedTuple):
    seed: int  # of a history that needs it; `run.py simulate --without NAME` finds others
    function: Callable
    old: str
    new: str
    also: tuple | None = None  # a second edit, where either half would do alone


SAFEGUARDS = {
    # Races and lagging reads
    "a claim needs a free slot": Safeguard(0, claims.take, "size(#claims) < #free", "size(#claims) <= #free"),
    "a claim needs a fresh count": Safeguard(112, claims.take, " AND #valid_until > :now", ""),
    "a repeated claim keeps its token": Safeguard(
        0, claims.take, "if_not_exists(#claims.#id, :claim)", ":claim"
    ),
    "the token is random": Safeguard(40, Request.lease, "secrets.token_hex(12)", "self.claim_id"),
    "expired claims are pruned": Safeguard(0, Claimer._claim, "self._pruned(item) is item", "True"),
    "removal checks the token": Safeguard(
        100_539, claims.remove, "{p}.#token = :t{n}", "{p}.#token <> :t{n} OR {p}.#token = :t{n}"
    ),
    "claims are settled": Safeguard(0, recount._settle, "claim.token in counted or ", ""),
    "settling follows publishing": Safeguard(
        0,
        recount.recount,
        "public is None or public.version <",
        "public is None and 0 <",
    ),
    "evidence is written on its version": Safeguard(
        80,
        Store.save_evidence,
        '"#version = :basis"',
        '"#version >= :basis"',
    ),
    "a lost race is merged again": Safeguard(520, recount.merge, "written and evidence", "evidence"),
    "an older count is not published": Safeguard(0, Store.publish, " AND #version < :version", ""),
    "an older read of the RIs is refused": Safeguard(
        16, Store.renew, " AND #observed_at <= :observed_at", ""
    ),
    "a changed read renews every pool": Safeguard(
        488, _Sweep._due, "or public.observed_at <= same_since", ""
    ),
    "an older reading frees nothing": Safeguard(
        112,
        evidence._after,
        "_behind(entry, launched, filling, read_at, lag)",
        "False",
    ),
    "a start event outranks a reading": Safeguard(
        16, evidence._after, "_starting(entry, read_at, lag)", "False"
    ),
    "terminated is final": Safeguard(32, evidence._after, "if entry.ended:", "if False:"),
    "ended ids are remembered": Safeguard(224, evidence.forget, "< remembered_for", "< 1"),
    "an ended id outlasts two slow sweeps": Safeguard(
        1_022_191, evidence.forget, "SLOWEST_WRITER + lag", "lag"
    ),
    "a missing instance keeps its slot": Safeguard(16, evidence._missing, "last_seen < lag", "last_seen < 0"),
    "missing instances are looked up": Safeguard(
        0,
        _Sweep._read_instances,
        "self._find_missing(zones[zone], listing)",
        "pass",
    ),
    "events wait for EC2": Safeguard(
        24, changes.apply_events, "not caught_up(event, instance, entry)", "False"
    ),
    "a failed read writes nothing": Safeguard(
        0,
        Lister.by_zone,
        "with self.concerning(keys):",
        "listings[zone] = Listing(0, {})\n            with self.concerning([]):",
    ),
    "an unfinished listing's instances count": Safeguard(
        2000696, _Sweep._read_instances, "lister.glimpses", "[]"
    ),
    "no count outlasts an RI": Safeguard(96, reservations.read_reservations, "until=until", "until=now"),
    # RIs, and look-ups
    "a source in modification is withheld": Safeguard(
        41, reserved.judge, "changes.in_flight.get(ri.id)", "None"
    ),
    "a target gives its source away": Safeguard(88, reserved.judge, "changes.suspicion(ri)", "None"),
    "a retired pool is kept": Safeguard(
        72, _Sweep._collectable, "public.pool.retired and not wanted and", "True or"
    ),
    "a target can be an hour old": Safeguard(313, reserved._new_target, "_HOUR + lag", "lag"),
    "a target can start before its source": Safeguard(
        1041, reserved.ReservedInstance.inherited_its_end.fget, " or backdated_past_its_source", ""
    ),
    "a target can start with its source": Safeguard(
        1041,
        reserved.Changes._may_be_source,
        "ri.id not in self.unexplained or self._behind",
        "self._behind",
    ),
    "a target can have targets": Safeguard(9969, reserved.Changes._may_be_source, " or self._behind", ""),
    "a purchase is no target": Safeguard(
        1,
        reserved.Changes.possible_targets,
        "self._may_be_source(ri, target)",
        "target.start > ri.start or self._may_be_source(ri, target)",
        also=(reserved._new_target, "(ri.inherited_its_end or ri.term is None)", "True"),
    ),
    "an odd RI is left out": Safeguard(9, reserved.judge, "if ri.problem:", "if False:"),
    "an unknown id fails no look-up": Safeguard(16, Ec2.look_up, "not in _NO_SUCH_ID", "not in ()"),
    "the known ids are asked for again": Safeguard(16, ec2._to_ask_again, "return [others]", "return []"),
    # Retirement
    "a retired pool waits an hour": Safeguard(10, _Sweep._collectable, ">= KEEP_RETIRED", ">= 0"),
    "a pool that has returned is not deleted": Safeguard(
        506, Store.collect, "= :observed_at AND #retired_at", ">= :observed_at OR #retired_at"
    ),
    # Claims that are damaged, or whose instance is brief
    "an ended instance settles its claim": Safeguard(24, recount._settle, "claim.token in ended or ", ""),
    "a sweep lists ended instances": Safeguard(0, _Sweep._states, "if claimed else", "if False else"),
    "an expiry must be a time": Safeguard(19, items._why_unreadable, " <= fields.LATEST_TIME", ""),
    "a token must be text": Safeguard(
        3, items._why_unreadable, "not isinstance(token, str) or not token", "False"
    ),
    "a claim cannot last for years": Safeguard(
        35, items.PoolItem.malformed_claims, "lease.expires_at > latest", "lease is _UNREADABLE"
    ),
    "malformed claims are removed": Safeguard(3, Repairer.claims, "if not malformed:", "if True:"),
    "readers report malformed claims": Safeguard(
        11, public.Public._damage, "found.append(Damage(claim_id, held, pool_id))", "pass"
    ),
    # Gangs
    "a gang needs room for all": Safeguard(
        50079, claims.take_gang, "size(#c) <= :others", "size(#c) <= :free AND :others <= :free"
    ),
    "a gang needs the slots that it read": Safeguard(
        50004, claims.take_gang, "#free >= :free", "(#free >= :free OR #free < :free)"
    ),
    "an instance settles one member": Safeguard(
        50000, recount._settle, "member.position <= launched", "1 <= launched"
    ),
    "members are settled": Safeguard(
        50000, recount._settle, "member.position <= launched", "member.position < launched"
    ),
    # Callers that share a claim id
    "a second caller is listed as a holder": Safeguard(
        100_011, Claimer._claim, "if outcome.written and not holders", "if False and not holders"
    ),
    "a gang's second caller is listed too": Safeguard(
        100_035, Claimer._claim_gang, "if holders.is_listed(", "if True or holders.is_listed("
    ),
    "only the last holder ends a claim": Safeguard(100_011, holders._end_if_last, "= :one", ">= :one"),
    "a holder that has left ends no claim": Safeguard(
        100_011,
        holders._end_if_last,
        "attribute_exists(#claims.#id.#holders.#holder)",
        "#holder <> :one",
    ),
    "a token alone ends no shared claim": Safeguard(
        100_051, holders._end_if_last, "attribute_not_exists(#claims.#id.#shared)", "attribute_exists(#sk)"
    ),
    "a release checks the token": Safeguard(
        101_099,
        holders._end_if_last,
        "#claims.#id.#token = :token AND",
        "(#claims.#id.#token = :token OR #claims.#id.#token <> :token) AND",
    ),
    "a gang's members stay with their leader": Safeguard(100_011, claims.release, "return", "pass"),
    "a caller joins only an open claim": Safeguard(
        100_075, holders.join, " AND #claims.#id.#expires_at > :now", ""
    ),
    "a holder that fails is unlisted": Safeguard(
        100_091, holders.leave, "if claim.holder and", "if False and"
    ),
    "holders that fail together free the slot": Safeguard(103_163, holders.leave, "== {}:", "== 0:"),
    "a shared claim is not cut short": Safeguard(
        100_141, claims.redate, "attribute_not_exists(#claims.#id.#shared)", "attribute_exists(#sk)"
    ),
    # A later release's fields
    "longer rows are read": Safeguard(3, items.read_evidence, "row[:known]", "row"),
    "longer rows are kept": Safeguard(3, Store.save_evidence, "basis.additions if basis else {}", "{}"),
    "usage keeps its added fields": Safeguard(
        11, items.encode_usage, "earlier.get((str(u.cluster), u.nodepool), {})", "{}"
    ),
    "usage is replaced only as it was seen": Safeguard(
        59, Store.publish, "#usage = :expected", "(#usage = :expected OR attribute_exists(#usage))"
    ),
    # Damaged items
    "an unreadable pool is left out": Safeguard(
        20, public.read_public, "except LedgerFormatError", "except EOFError"
    ),
    "an unreadable header is left out": Safeguard(
        28, header.decode_header, "except LedgerFormatError", "except EOFError"
    ),
    "a number must be in range": Safeguard(76, fields._whole_number, "not least <= value <= most or ", ""),
    "an unreadable pool is repaired": Safeguard(20, _Sweep._fault, "return unreadable.reason", "return None"),
    "a lost claims map is restored": Safeguard(
        108, Repairer.pool, "repairs.restore_claims_map(table, key, seen)", "pass"
    ),
    "free must add up": Safeguard(
        1196, items.PoolItem.doubt, "self.free != self.pool.reserved - self.used", "False"
    ),
    "used is held against the evidence": Safeguard(
        76, audit.miscount, "public.used != len(evidence.holders)", "False"
    ),
    "a version ahead of the evidence is repaired": Safeguard(
        228, audit.miscount, 'return f"its version is {public.version}, ahead of its evidence"', "return None"
    ),
    "unreadable evidence is rebuilt": Safeguard(
        12, Repairer.lost_evidence, "repairs.discard_evidence(store.table, key, stored)", "pass"
    ),
    "lost evidence waits for EC2": Safeguard(4476, Repairer.lost_evidence, "listed < public.used", "False"),
    "a repair yields to a newer write": Safeguard(
        1220, repairs.restore_counts, 'unchanged(seen, "version")', 'unchanged(seen, "sk")'
    ),
    "a grant from a doubtful item is given back": Safeguard(52, Claimer._granted, "item.doubt(now) or ", ""),
    "a pool is valid for max age": Safeguard(
        1556,
        audit.misstatement,
        "not in max_ages",
        "is None",
        also=(_Sweep._due, "or public.valid_until != public.observed_at + max_age", ""),
    ),
    "an unreadable header is restarted": Safeguard(76, header.Header.doubt, "self.unreadable or ", ""),
    "a repair outlasts a slower renewal": Safeguard(
        20044, repairs._no_later_sweep, " OR #observed_at <= :read_at", " OR #version = :read_at"
    ),
    "an unreadable pool may have claims": Safeguard(3180, _Sweep._states, "claimed |= any(", "any("),
    "a later sweep's facts are no damage": Safeguard(
        17693, _Sweep._fault, "public.observed_at > self.read_at", "False"
    ),
    "a release needs a claims map": Safeguard(
        104_340,
        claims.remove,
        "attribute_type(#claims, :map)",
        "(attribute_type(#claims, :map) OR attribute_exists(#claims))",
    ),
    "damaged evidence does not outlive its pool": Safeguard(
        47_660, Repairer.orphaned_evidence, "items.read_evidence(stored)", "pass"
    ),
    # Wrong clocks, and throttling
    "a header dated ahead is restarted": Safeguard(85, Repairer.header, "if reason and", "if False and"),
    "a pool dated ahead is rewritten": Safeguard(
        53, items.PoolItem.doubt, "dated_ahead(max(self.observed_at, self.retired_at), now, skew)", "None"
    ),
    "readings dated ahead are set back": Safeguard(317, evidence.rewind, "entry.read_at > latest", "False"),
    "one fast handler ends no claim": Safeguard(
        453, recount._settle, "min(reconciler.now(), public.observed_at)", "reconciler.now()"
    ),
    "a scheduler takes DynamoDB's time": Safeguard(21, ServerClock.__call__, " + self.correction", ""),
    "a claim made at the wrong time is put right": Safeguard(
        13, Claimer.one, "not self.server_clock.corrected_since(correction)", "True"
    ),
    "a second attempt has its own token": Safeguard(
        1421,
        Request.lease,
        "self.tokens.add(token)",
        "token = min(self.tokens or {token}); self.tokens.add(token)",
        also=(claims.remove_where, "(name, lease) for", "(name, lease._replace(expires_at=10**14)) for"),
    ),
    "a claim is re-dated only on a fresh pool": Safeguard(
        102_053, claims.redate, " AND #valid_until > :now", ""
    ),
    "DynamoDB's clock must agree to a pruning": Safeguard(
        605, ServerClock.no_later_than_dynamodb, "if self._stamped else", "if False else"
    ),
    "a correction releases no open claim": Safeguard(
        100_701,
        Claimer._redate,
        "claims.redate(self.table, claim.pool_id, claim.claim_id, lease, now)",
        "claims.remove(self.table, claim.pool_id, {claim.claim_id: lease._replace(expires_at=10**14)})"
        "._replace(written=False)",
    ),
    "a count is dated when its version is ahead": Safeguard(
        1_007_548, items.encode_count_time, "evidence.version > now + _SECOND", "False"
    ),
    "a throttled claim is tried again": Safeguard(6, Backoff.run, "not _throttled(error) or", "True or"),
}


@contextmanager
def without(name):
    safeguard = SAFEGUARDS[name]
    second_edit = edited(*safeguard.also) if safeguard.also else nullcontext()
    with edited(safeguard.function, safeguard.old, safeguard.new), second_edit:
        yield
