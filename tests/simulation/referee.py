"""Judges what each actor did and was told. The checks on one pool's items are in pool_referee.py."""

from datetime import datetime

from tests.simulation.account import POOLS, SECOND, pool_of, run_of, running
from tests.simulation.gangs import gang_of
from tests.simulation.pool_referee import DATE_ROUNDING, LAG, PoolReferee
from tests.simulation.stored import HEADER, LATER, POOL_AT, PUBLIC_KEYS, claims_in, number, rows_in, usage_in
from zonal_ri import LedgerFormatError, NeverSweptError
from zonal_ri.accounting.times import to_millis


class Referee:
    def __init__(self, history):
        self.history = history
        self.clock = history.clock
        self.fleet = history.fleet
        self.tally = history.tally
        history.table.on_write = self._on_write
        self.pools = {key: PoolReferee(key, history) for key in POOLS.values()}
        self._asking = {}  # the pool of each claim under way, for as long as it has had a slot
        self._extended = set()  # the items in which a later release has put fields
        self._damaged_in = -1  # the step of the latest damage to any item
        self._header_was_damaged = False
        self._checked_at = None
        self._touched = set()

    def after_step(self):
        """A check's verdict changes only with the time or with its pool's items, so no other is repeated."""
        self.tally["steps"] += 1
        if self._checked_at != self.clock.now:
            self._checked_at = self.clock.now
            self._touched.update(self.pools.values())
        if not self._touched:
            return
        now = to_millis(self.clock.now)
        for pool in self.pools.values():
            if pool in self._touched:
                pool.check(now)
        self._touched.clear()
        self._asking = {actor: pool for actor, pool in self._asking.items() if self._has_slot(pool, actor)}

    def _on_write(self, at, before, after):
        if at in self._extended and after:
            self._check_later_fields(before, after, rebuilt=at in POOL_AT and self.pools[POOL_AT[at]].spoiled)
        if at not in POOL_AT:
            return
        actor, pool = self.history.actor, self.pools[POOL_AT[at]]
        assert not actor.unread_zones & {pool.key.zone, "all"}, "fail closed: a write after a failed read"
        self._touched.add(pool)
        if actor.skew and actor.kind != "scheduler":  # a handler trusts its clock
            self._damaged_in = self.tally["steps"]
            pool.spoil([to_millis(time + actor.skew) for time in (actor.began, self.clock())])
        if at == PUBLIC_KEYS[pool.key]:
            pool.on_public_write(after, actor)
        else:
            pool.on_evidence_write(after, actor)

    def _check_later_fields(self, before, after, rebuilt):
        lost = [name for name in before if name.startswith(LATER) and before[name] != after.get(name)]
        for name, claim in claims_in(before).items():
            if claims_in(after).get(name, claim).get("M", {}).keys() < claim.get("M", {}).keys():
                lost.append(name)
        for name, row in usage_in(before).items():
            if usage_in(after).get(name, row).keys() < row.keys():
                lost.append(name)
        rows = {} if rebuilt else rows_in(after) or {}
        for name, row in (rows_in(before) or {}).items():
            if row[-1] == f"{LATER}{name}" and rows.get(name, row)[-1] != row[-1]:
                lost.append(name)
        assert not lost, f"a later release's fields were dropped: {lost}"
        self.tally["writes beside later fields"] += 1

    def on_edit(self, at, item, spoils):
        if f"{LATER}field" in item:
            self._extended.add(at)
        if spoils or (at in POOL_AT and self.pools[POOL_AT[at]].spoiled):
            self._damaged_in = self.tally["steps"]
            self._header_was_damaged |= at == HEADER
        if at in POOL_AT:
            pool = self.pools[POOL_AT[at]]
            pool.on_edit(item, is_public=at == PUBLIC_KEYS[pool.key])
            self._touched.add(pool)
            if spoils:
                pool.spoil([number(item, "observed_at")], only_evidence=at != PUBLIC_KEYS[pool.key])

    def on_ec2_call(self, action, request, failing):
        assert action.startswith("describe_"), "harmless"
        filters, actor = {f["Name"]: f["Values"] for f in request.get("Filters", [])}, self.history.actor
        zones = set(filters.get("availability-zone", ()))
        self.tally["pages of several zones"] += len(zones) > 1
        if not failing:
            if "NextToken" not in request:
                actor.unread_zones -= zones  # a new listing has begun, and is unread again if it fails
            return
        self.tally["EC2 reads failed"] += 1
        if zones:
            actor.unread_zones |= zones
        elif actor.kind == "events" or action.startswith("describe_reserved"):
            actor.unread_zones.add("all")

    def on_swept(self):
        actor = self.history.actor
        self.tally["sweeps completed"] += 1
        self.tally["sweeps completed with a wrong clock"] += bool(actor.skew)
        if actor.skew:
            return
        for pool in self.pools.values():
            pool.on_swept(actor)
            self._touched.add(pool)
        tracked = self.tracked_pools()
        for key in tracked:
            self.pools[key].check_brief_instances(actor)
        for record in actor.served:
            if running(record) and pool_of(record) in tracked:
                self._shown(run_of(record))

    def tracked_pools(self):
        actor = self.history.actor
        return {key for key, pool in self.pools.items() if pool.tracked and pool.sound_for(actor)}

    def on_handled(self, events, tracked):
        """A fresh event must be in the ledger, unless it is back on the queue for a reason."""
        actor = self.history.actor
        shown = {record["InstanceId"]: record for record in actor.served}
        tracked = set() if actor.skew else tracked & self.tracked_pools()
        for event, kept in events:
            self.tally["events handled"] += 1
            name, time = event["detail"]["instance-id"], datetime.fromisoformat(event["time"])
            if self.clock() - time >= LAG or name not in self.fleet.changed_at:
                continue
            must_show = actor.began - self.fleet.created_at[name] >= LAG and not actor.unlucky
            assert name in shown or not must_show, f"prompt: {name} was not looked up"
            truth = self.fleet.ec2.instances[name]
            key, reading = pool_of(truth), shown.get(name, truth)
            # A reading from before a change of type looks like the event come true.
            if key not in tracked or (running(reading) and pool_of(reading) != key):
                continue
            if kept and (actor.unlucky or name not in shown or pool_of(reading) != key):
                continue
            if event["detail"]["state"] in ("pending", "running") and time >= truth["LaunchTime"]:
                self._shown(run_of(truth))
            elif event["detail"]["state"] == "terminated" and not kept and pool_of(reading) == key:
                self._check_terminated(self.pools[key], reading)

    def _check_terminated(self, pool, reading):
        name = reading["InstanceId"]
        assert name not in pool.holders, f"prompt: {name} is still counted"
        self.tally["terminations seen"] += 1
        if reading["State"]["Name"] == "terminated":
            assert not pool.is_claimed_for(name), f"prompt: {name} has ended, and its claim still has a slot"

    def _shown(self, run):
        if key := self.fleet.runs.get(run):
            self.pools[key].on_shown(run)
            self._touched.add(self.pools[key])

    def on_read(self, snapshot):
        """The table is read in one call, and no other actor has run since."""
        offerings = {offering.pool_id: offering for offering in snapshot.offerings}
        damaged = {damage.pool_id for damage in snapshot.damage}
        times = self._times_as_seen_by(self.history.actor, since=self.clock())
        for key, pool in self.pools.items():
            public, offering = pool.public, offerings.pop(key.id, None)
            assert key.id in damaged or not public.bad_claims, f"visibly: a claim on {key.id} is malformed"
            if pool.spoiled:
                continue
            assert offering or not public.reserved, f"spoils only itself: {key.id} is not listed"
            available = offering.available if offering else 0
            right = [public.available(time) for time in times]
            assert available <= max(right), f"never over-granted: a reader of {key.id}"
            assert available >= min(right) or public.bad_claims, f"exact: a reader of {key.id}"
        assert not offerings, f"spoils only itself: {list(offerings)} were offered"
        self.tally["reads"] += 1
        self.tally["reads that reported damage"] += bool(snapshot.damage)

    def _times_as_seen_by(self, actor, since):
        """A wrong clock is corrected to within a second, plus the time that a request took."""
        if not actor.skew:
            return [to_millis(since), to_millis(self.clock())]
        now = to_millis(self.clock())
        slowest = now - to_millis(actor.began)
        return range(to_millis(since), now + slowest + 2 * DATE_ROUNDING, DATE_ROUNDING)

    def watch_claim(self, key, name, claim):
        """Returns the referee's record of the claim, and the claim."""
        actor = self.history.actor
        actor.pool = pool = self.pools[key]
        actor.claim_id = name
        if self._has_slot(pool, actor):
            self._asking[actor] = pool
        try:
            answer = claim()
        finally:
            had_a_slot = self._asking.pop(actor, None)
        if answer is None:
            about_to_expire = self._expires_within_error(pool, name, actor)
            assert not had_a_slot or about_to_expire, "a claim was refused while a slot was free"
            self.tally["claims refused"] += 1
            return None, None
        asked_at = to_millis(actor.asked_at)
        assert to_millis(answer.expires_at) > asked_at, "never over-granted: the claim had already expired"
        assert pool.public.valid_until > asked_at, "fail closed: a claim on a stale pool"
        assert pool.public.free <= pool.public.reserved - pool.public.used, (
            "fail closed: free does not add up"
        )
        assert answer.token in pool.public.open_tokens(0), "never over-granted: the claim had already ended"
        grant = pool.grants[answer.token, to_millis(answer.expires_at)]
        self._on_given(grant.callers)
        return grant, answer

    def watch_gang(self, key, name, count, claim):
        """Returns the referee's record of the gang, and the claim."""
        actor = self.history.actor
        actor.pool = pool = self.pools[key]
        actor.claim_id, actor.wants = name, count
        if self._has_slot(pool, actor) and not actor.skew:
            self._asking[actor] = pool
        try:
            answer = claim()
        finally:
            had_room = self._asking.pop(actor, None)
        if answer is None:
            assert not had_room, "a gang was refused while its slots were free"
            self.tally["gangs refused"] += 1
            return None, None
        asked_at = to_millis(actor.asked_at)
        assert to_millis(answer.expires_at) > asked_at, "never over-granted: the gang had already expired"
        assert pool.public.valid_until > asked_at, "fail closed: a gang on a stale pool"
        gang = pool.gangs[answer.token]
        held = gang.open_members(pool.public) + len(gang.runs)
        # A sweep may have pruned some of those that have expired since the request was made.
        expired = answer.expires_at <= self.clock()
        assert held >= count or expired or gang.lost_a_member, "never over-granted: part of a gang"
        self._on_given(gang.callers)
        return gang, answer

    def _on_given(self, callers):
        self.tally["claims given to a second holder"] += bool(callers.holding)
        callers.holding.add(self.history.actor)

    def watch_release(self, callers, claim, release):
        """A lone caller's release frees its slots at once, and so does the last of several."""
        actor = self.history.actor
        callers.holding.discard(actor)
        self.tally["releases under another holder"] += bool(callers.holding)
        release(claim)
        if claim.holder:
            callers.left.add(actor)
        if callers.asked == {actor} or callers.asked <= callers.left:
            tokens = actor.pool.public.open_tokens(0)
            kept = [token for token in tokens if claim.token in (token, gang_of(token))]
            assert not kept, "exact: every holder has released a claim, and it still has a slot"
            self.tally["shared claims that every holder released"] += len(callers.left) > 1

    def _expires_within_error(self, pool, name, actor):
        """To a clock that is still a little ahead, such a claim is too old to return and too new to prune."""
        _, expires_at = pool.public.leases.get(name, (None, 0))
        times = self._times_as_seen_by(actor, since=self.clock())
        return bool(actor.skew) and times[0] < expires_at <= times[-1]

    def _has_slot(self, pool, actor):
        if not pool.sound_for(actor) or pool.public.bad_claims:
            return False
        times = self._times_as_seen_by(actor, since=actor.began)
        return all(pool.public.available(time) >= actor.wants for time in times)

    def excuses(self, error):
        """Whether the actor had a reason to fail."""
        actor = self.history.actor
        if actor.failed:
            return True
        if actor.throttled:
            brief = actor.throttled <= 2 and self.clock() - actor.began < 2 * SECOND
            if actor.kind != "scheduler" or not brief:
                return True
        if actor.kind == "sweep":  # it repairs what it finds, but not what changes under it
            return bool(actor.skew) or actor.born <= self._damaged_in
        if isinstance(error, NeverSweptError | LedgerFormatError):
            nothing_to_offer = not any(p.public.reserved and not p.spoiled for p in self.pools.values())
            return nothing_to_offer or (actor.pool and actor.pool.spoiled_during(actor))
        return False

    def check_exact(self):
        for pool in self.pools.values():
            pool.check_exact(self._header_was_damaged)
        header = self.history.table.items.get(HEADER, {})
        assert header.get("swept_at") == {"N": str(to_millis(self.clock()))}, "exact: the header"
