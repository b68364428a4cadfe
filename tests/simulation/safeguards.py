"""Each safeguard, as the edit to the real source that removes it."""

import inspect
import textwrap
from contextlib import contextmanager

from zonal_ri import Ledger
from zonal_ri.accounting import evidence, reserved
from zonal_ri.ledger import claims
from zonal_ri.ledger.store import Store
from zonal_ri.reconciler import changes, recount
from zonal_ri.reconciler.sweep import _Sweep

SAFEGUARDS = {
    "a claim needs a free slot": (claims.take, "size(#claims) < #free", "size(#claims) <= #free"),
    "a claim needs a fresh count": (claims.take, " AND #valid_until > :now", ""),
    "a repeated claim keeps its token": (claims.take, "if_not_exists(#claims.#id, :claim)", ":claim"),
    "the token is random": (Ledger.claim, "secrets.token_hex(12)", "claim_id"),
    "expired claims are pruned": (Ledger.claim, "not self._prune(item, now)", "True"),
    "removal checks the token": (claims.remove, "{p}.#token = :t{n}", "attribute_exists({p})"),
    "claims are settled": (recount.recount, "c.token in counted or ", ""),
    "settling follows publishing": (
        recount.recount,
        "public is None or public.version <",
        "public is None and 0 <",
    ),
    "evidence is written on its version": (
        Store.save_evidence,
        '"#version = :basis"',
        '"#version >= :basis"',
    ),
    "a lost race is merged again": (recount._merge, "written and evidence", "evidence"),
    "an older count is not published": (Store.publish, " AND #version < :version", ""),
    "an older read of the RIs is refused": (Store.renew, " AND #observed_at <= :observed_at", ""),
    "a changed read renews every pool": (_Sweep._due, "or public.observed_at <= same_since", ""),
    "an older reading frees nothing": (
        evidence._after,
        "_behind(entry, launched, filling, read_at, lag)",
        "False",
    ),
    "a start event outranks a reading": (evidence._after, "_starting(entry, read_at, lag)", "False"),
    "terminated is final": (evidence._after, "if entry.ended:", "if False:"),
    "ended ids are remembered": (evidence.forget, "lag + SLOWEST_WRITER", "1"),
    "a missing instance keeps its slot": (evidence._missing, "last_seen < lag", "last_seen < 0"),
    "missing instances are looked up": (
        _Sweep._read_instances,
        "self._find_missing(zones[zone], listing)",
        "pass",
    ),
    "events wait for EC2": (changes.apply_events, "not caught_up(event, instance, entry)", "False"),
    "a failed read writes nothing": (
        _Sweep._read_instances,
        "with self._concerning(its_keys):",
        "listings[zone] = 0, {}\n        with self._concerning([]):",
    ),
    "no count outlasts an RI": (_Sweep._read_pools, "until=until", "until=now"),
    "a source in modification is withheld": (reserved.judge, "changes.in_flight.get(ri.id)", "None"),
    "a target gives its source away": (reserved.judge, "changes.suspicion(ri)", "None"),
    "a retired pool is kept": (_Sweep._collectable, "public.pool.retired and not wanted and", "True or"),
}


@contextmanager
def without(safeguard):
    function, old, new = SAFEGUARDS[safeguard]
    source, original, scope = textwrap.dedent(inspect.getsource(function)), function.__code__, {}
    assert source.count(old) == 1, f"the source no longer has {old!r} exactly once"
    exec(source.replace(old, new), function.__globals__, scope)
    function.__code__ = scope[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original
