"""Holds one pool's two items against the truth. Each check is named for the promise that it guards."""

from dataclasses import dataclass
from datetime import timedelta

from tests.simulation.gangs import Callers, Gang, gang_of
from tests.simulation.stored import ENDED, HOLDS, READ_AT, Public, number, rows_in
from zonal_ri.accounting.times import from_millis, to_millis

LAG, MAX_AGE = timedelta(seconds=120), timedelta(seconds=300)
KEEP_RETIRED = timedelta(hours=1)
UNNOTICED = 60_000  # a sweep cannot tell a time that is no further ahead from a faster sweep's
DATE_ROUNDING = 1_000  # the Date header has whole seconds


@dataclass(eq=False)
class Grant:
    token: str
    expires_at: int
    taker: object
    callers: Callers
    run: tuple = None
    excused: bool = False  # no caller held it any more, or damage took it
    lost: bool = False  # damage or a wrong clock took it


class PoolReferee:
    def __init__(self, key, history):
        self.key = key
        self.clock = history.clock
        self.fleet = history.fleet
        self.ris = history.ris
        self.tally = history.tally
        self.public = Public.of({})
        self.holders = None  # the ids in the evidence that hold a slot; None while there is no evidence
        self._holders_at = {}  # by version, since the public item can trail the evidence
        self._rows = {}
        self.ended = set()
        self.known = set()  # runs that the ledger has been shown
        self.grants = {}  # by token and expiry
        self.gangs = {}  # by the token in their instances' tag
        self.collected = False
        self._created_in = -1
        self._created_by = None
        self._last_sweep = None  # when the latest complete sweep that must have seen the item began
        # No count can be trusted from the moment of damage until a sweep that began after it completes.
        self.spoiled = False
        self.reset_in = -1  # the step of the latest damage or deletion
        self.repaired_in = -1
        self._dated_ahead_in = -1  # the latest step in which the item's `observed_at` was in the future
        self._misdated = set()  # every wrong time that may have been stored
        self._wrong_times = []  # those that may have been stored since the pool was last sound
        self._owed = set()  # the runs that were known when the evidence, and nothing else, was damaged
        self._facts_checked = None

    @property
    def tracked(self):
        """Events are ignored for a pool until a sweep has made both of its items."""
        return self.public.exists and self.holders is not None

    def sound_for(self, actor):
        """Whether the pool has been free of damage and deletion since this actor began."""
        return not self.spoiled and self.reset_in < actor.born

    def spoiled_during(self, actor):
        return self.spoiled or self.repaired_in >= actor.born

    def check(self, now):
        public, runs, name = self.public, self.fleet.runs, self.key.id
        tokens = public.open_tokens(now)
        settled = [
            grant
            for grant in self.grants.values()
            if grant.expires_at > now and not grant.excused and grant.token not in tokens
        ]
        assert all(grant.run for grant in settled), f"no going back: a claim on {name} was lost"
        if self.spoiled or not public.exists:
            return
        known = runs.keys() & {*self.known, *[grant.run for grant in settled]}
        assert public.used >= len(known), f"slow to forget: {name} does not count {sorted(known)}"
        if public.valid_until > now:
            assert public.free <= public.reserved - public.used, f"never over-granted: free of {name}"
            self._check_facts()

    def _check_facts(self):
        public, now = self.public, self.clock()
        facts = (now, public.observed_at, public.valid_until, public.reserved)
        if facts == self._facts_checked:
            return
        self._facts_checked = facts
        observed = from_millis(public.observed_at)
        assert observed <= now, "fail closed: a count is dated in the future"
        assert from_millis(public.valid_until) - observed <= MAX_AGE, "fail closed: offered past max age"
        most = self.ris.slots(self.key, observed - LAG, now, outlasting=now)
        assert public.reserved <= most, f"fail closed: {self.key.id} never had that many RIs"

    def on_public_write(self, item, actor):
        before, after = self.public, Public.of(item)
        self.public = after
        if after.exists and not before.exists:
            self._created_in = self.tally["steps"]
            self._created_by = actor
        self._note_grants(before, after, actor)
        self._note_removals(before, after, actor)
        if before.exists and not after.exists:  # damaged or not, its evidence is deleted with it
            self.ended.clear()
        if self.spoiled:
            return
        modified = self.key.instance_type in self.ris.modified_types
        assert modified or not after.withheld, "exact: slots are withheld, and no RI was modified"
        # Facts that a wrong clock dated have no place in the order, so a slow repair may replace them.
        ordered = not (before.observed_at in self._misdated and self.spoiled_during(actor))
        if not after.exists:
            self._on_collected(before)
        elif before.exists:
            assert after.version >= before.version, "no going back: version fell"
            assert after.observed_at >= before.observed_at or not ordered, "no going back: observed_at fell"
        if after.valid_until > before.valid_until:
            assert actor.kind == "sweep", "fail closed: only a sweep renews the age"
        if ordered and before.observed_at and after.exists and before.reserved != after.reserved:
            overtaken = self._last_sweep and actor.began < self._last_sweep
            assert not overtaken, "no going back: an earlier read of the RIs"
        if self.collected and after.reserved:
            self.collected = False
            self.tally["deleted pools that returned"] += 1

    def _note_grants(self, before, after, actor):
        now = to_millis(self.clock())
        added = after.leases.items() - before.leases.items()
        for name, lease in added:
            if (grant := self.grants.get(before.leases.get(name))) and grant.token == lease[0] and actor.skew:
                assert grant.taker is actor, "never over-granted: another's claim was extended"
                cut_short = lease[1] < grant.expires_at and grant.callers.holding
                assert not cut_short, "never over-granted: a claim was cut short under another holder"
                del self.grants[before.leases[name]]
                self.grants[lease] = grant
                grant.expires_at = lease[1]
                self.tally["claims re-dated after a wrong clock"] += 1
                continue
            # A wrong clock's first request can get past `valid_until`, but its caller must not be given that.
            asked_at = to_millis(actor.asked_at)
            had_room = before.room(asked_at) if actor.skew else before.available(asked_at)
            assert had_room >= len(added) or self.spoiled, "never over-granted: no slot was free"
            held = name in before.leases and before.leases[name][1] > now
            assert not held, "never over-granted: an open claim was replaced"
            if earlier := self.grants.get(lease):  # a resent request put it back
                earlier.excused &= bool(earlier.run)
                continue
            self._note_new_grant(lease, actor)
            self.tally["claims granted"] += 1
            self.tally["claims granted to a wrong clock"] += bool(actor.skew)
        if grant := self.grants.get(after.leases.get(actor.claim_id)):
            grant.callers.asked.add(actor)

    def _note_new_grant(self, lease, actor):
        grant = self.grants[lease] = Grant(*lease, taker=actor, callers=Callers(actor.claim_id))
        if token := gang_of(grant.token):
            self.tally["gangs granted"] += token not in self.gangs
            gang = self.gangs.setdefault(token, Gang(token, actor.wants, grant.callers))
            gang.members.append(grant)
            grant.callers = gang.callers

    def _note_removals(self, before, after, actor):
        """Excuses the few cases in which a claim may go before it is counted, released or expired."""
        now = to_millis(self.clock())
        if before.observed_at > now:
            self._dated_ahead_in = self.tally["steps"]
        # The second may have read the first one's date before a repair took it away.
        two_fast_clocks = (
            bool(actor.skew) and actor.kind != "scheduler" and self._dated_ahead_in >= actor.born
        )
        for lease in sorted({*before.leases.values()} - {*after.leases.values()}):
            if not (grant := self.grants.get(lease)):
                continue  # it was re-dated
            if (gang := self.gangs.get(gang_of(grant.token))) and actor.kind != "scheduler":
                counted = self._holders_at.get(after.version) or ()
                self.tally["slots of gangs settled"] += gang.settle(grant, self.fleet.runs, counted)
                if not grant.run and gang.runs and self.spoiled_during(actor):
                    grant.excused = grant.lost = True  # it was settled on a count that damage has taken
            if actor.claim_id == grant.callers.claim_id:
                # A claim that damage took, and that a resent request put back, has forgotten its holders.
                was_lost = gang.lost_a_member if gang else grant.lost
                grant.excused |= not grant.callers.holding or was_lost
            due_this_second = bool(actor.skew) and grant.expires_at <= now + DATE_ROUNDING
            settled_on_a_bad_count = self.spoiled and bool(grant.run)
            excused = due_this_second or two_fast_clocks or settled_on_a_bad_count
            grant.excused |= excused
            grant.lost |= excused

    def _on_collected(self, before):
        assert not before.reserved + before.withheld, "no going back: a pool with RIs was deleted"
        retired_for = self.clock() - from_millis(before.retired_at)
        assert retired_for >= KEEP_RETIRED, "no going back: a pool was deleted too soon"
        self.collected = True
        self.tally["pools deleted"] += 1
        self._write_off_instances()

    def on_evidence_write(self, item, actor):
        rebuilding = actor.kind == "sweep" and actor.born > self.reset_in
        before = self._rows
        self._read_evidence(item)
        self._note_changed_rows(before, actor)
        if self.holders is not None and "version" in item:
            owed, self._owed = self._owed & self.fleet.runs.keys(), set()
            if rebuilding and self.public.reserved:
                assert len(self.holders) >= len(owed), "slow to forget: rebuilt evidence freed a slot"
        assert not self.ended.intersection(self.holders or ()), "terminated is final"

    def _read_evidence(self, item):
        rows = rows_in(item)
        self.holders = None if rows is None else {name for name, row in rows.items() if row[HOLDS]}
        self._holders_at[number(item, "version")] = self.holders
        self._rows = rows or {}

    def _note_changed_rows(self, before, actor):
        for name, row in self._rows.items():
            old = before.get(name)
            # A row that a wrong clock has dated can be forgotten early, so only a right clock's word binds.
            if row[ENDED] and not (old and old[ENDED]) and not actor.skew:
                self.ended.add(name)
            # A date that is set back to after this sweep's own readings outranks them. The next must count.
            if self.spoiled and old and old[READ_AT] > row[READ_AT] > to_millis(actor.began):
                self.reset_in = self.tally["steps"]

    def on_edit(self, item, is_public):
        if is_public:
            before, self.public = self.public, Public.of(item)
            for lease in {*before.leases.values()} - {*self.public.leases.values()}:
                self.grants[lease].excused = self.grants[lease].lost = True
        else:
            self._read_evidence(item)

    def spoil(self, wrong_times, only_evidence=False):
        self._owed = set(self.known) if only_evidence and not self.spoiled else set()
        self.spoiled = True
        self._wrong_times += wrong_times
        self._misdated.update(wrong_times)
        self._write_off_instances()

    def on_swept(self, actor):
        # A sweep cannot retire a pool whose item is created after it has read the table.
        if actor.born > self._created_in or actor is self._created_by:
            self._last_sweep = max(self._last_sweep or actor.began, actor.began)
        self._note_repair(actor)

    def _note_repair(self, actor):
        """A complete sweep with a right clock must have repaired all the damage that was done before it."""
        if not self.spoiled or actor.born <= self.reset_in:
            return
        began, now = to_millis(actor.began), to_millis(self.clock())
        unnoticed = any(began < time <= now + UNNOTICED for time in self._wrong_times)
        withdrawn = self.public.exists and not self.public.valid_until  # until lost evidence can be rebuilt
        if not unnoticed and not withdrawn and not self._is_stray():
            self.spoiled = False
            self.repaired_in = self.tally["steps"]
            self._wrong_times.clear()
            self.tally["pools repaired"] += 1

    def _is_stray(self):
        """A damaged item with no evidence. Unless the pool has RIs, nothing shows that it is a pool's."""
        return self.spoiled and self.public.exists and self.holders is None

    def _write_off_instances(self):
        """A count that starts again knows only what EC2 then shows, and that can trail."""
        self.reset_in = self.tally["steps"]
        self.known.clear()
        self.ended.clear()
        for gang in self.gangs.values():
            gang.forget()
        for grant in self.grants.values():
            grant.excused |= grant.token not in self.public.open_tokens(0)

    def on_shown(self, run):
        self.known.add(run)
        assert run[0] in self.holders, f"prompt: {run[0]} is not counted"
        assert not self.is_claimed_for(run[0], run), "never over-granted: counted twice"
        for gang in self.gangs.values():
            gang.on_shown(run, self.public, to_millis(self.clock()))

    def is_claimed_for(self, instance_id, run=None):
        """Whether the claim that this instance was launched with is still in the table."""
        tokens = self.public.open_tokens(0)
        return any(
            grant.run and grant.run[0] == instance_id and run in (None, grant.run) and grant.token in tokens
            for grant in self.grants.values()
            if not gang_of(grant.token)
        )

    def check_brief_instances(self, actor):
        """A sweep ends the claim of an instance that terminated before any recount saw it."""
        tokens = self.public.open_tokens(to_millis(self.clock()))
        for grant in self.grants.values():
            if grant.run and grant.token in tokens and not gang_of(grant.token):
                ended = self.fleet.terminated_by(grant.run[0], self.key, actor.began - LAG)
                assert not ended, f"exact: {grant.run[0]} has ended, and its claim still has a slot"

    def check_exact(self, header_was_damaged):
        now, public, name = self.clock(), self.public, self.key.id
        least = self.ris.slots(self.key, now, now, outlasting=now + MAX_AGE)
        most = self.ris.slots(self.key, now, now, outlasting=now)
        if self._is_stray() and not least:
            return
        # Lost evidence is rebuilt `lag` after the last count, by the clock of the handler that made it.
        if self.spoiled and not public.valid_until and public.version in self._misdated:
            return
        assert not self.spoiled, f"exact: no sweep repaired {name}"
        assert not public.bad_claims, f"exact: {name} still has a malformed claim"
        assert least <= public.reserved <= most, f"exact: {name} has {most} slots, not {public.reserved}"
        if public.reserved:
            used = sum(pool == self.key for pool in self.fleet.runs.values())
            vanished = 0
            if header_was_damaged or self.repaired_in >= 0:
                # Damage hides when an instance was last seen, so one that has vanished waits `lag` again.
                vanished = len(self.holders - self.fleet.changed_at.keys())
            assert public.used == used + vanished, f"exact: {name} has {used} instances, not {public.used}"
            assert public.free == public.reserved - public.used, f"exact: free of {name}"
            assert public.valid_until > to_millis(now), "exact: stale after a sweep"
