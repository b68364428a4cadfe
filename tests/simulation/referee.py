"""Holds the table against the account's truth. Each check is named for the promise that it guards."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from tests.simulation.account import POOLS, pool_of, run_of, running
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.ledger import items

LAG, MAX_AGE = timedelta(seconds=120), timedelta(seconds=300)
BY_SK = {f"pool#{key.id}": key for key in POOLS.values()}


@dataclass(eq=False)
class Grant:
    key: object
    name: str
    token: str
    expires_at: int
    run: tuple = None
    used: bool = False
    released: bool = False


def number(item, name):
    return int(item[name]["N"]) if name in item else 0


def leases(item):
    claims = item["claims"]["M"] if item else {}
    return {name: (c["M"]["token"]["S"], number(c["M"], "expires_at")) for name, c in claims.items()}


def available(item, now):
    if number(item, "valid_until") <= now:
        return 0
    claimed = sum(expires_at > now for _, expires_at in leases(item).values())
    return number(item, "reserved") - number(item, "used") - claimed


class Referee:
    def __init__(self, history):
        self.history, self.account, self.clock = history, history.account, history.clock
        history.table.on_write = self._on_write
        self.public, self.entries = defaultdict(dict), {}
        self.known = set()  # runs that the ledger has been shown
        self.grants, self.ended, self.tally = {}, set(), Counter()
        self.last_sweep = None
        self._asking = {}  # for each claim under way, whether its pool has had a slot all along

    def now(self):
        return to_millis(self.clock())

    def after_step(self):
        self.tally["steps"] += 1
        now, runs = self.now(), self.account.runs
        for key, item in self.public.items():
            grants = [
                g for g in self.grants.values() if g.key == key and g.expires_at > now and not g.released
            ]
            known = {run for run in self.known if runs.get(run) == key}
            tokens = {token for token, expires_at in leases(item).values() if expires_at > now}
            settled = [g for g in grants if g.token not in tokens]
            assert all(g.run for g in settled), f"no going back: a claim on {key.id} was lost"
            known |= {g.run for g in settled if g.run in runs}
            assert number(item, "used") >= len(known), f"slow to forget: {key.id} does not count {known}"
            if number(item, "valid_until") > now:
                observed = from_millis(number(item, "observed_at"))
                assert self.clock() - observed < MAX_AGE, "fail closed: offered past max age"
                most = self.account.reserved(key, observed - LAG, self.clock(), outlasting=self.clock())
                assert number(item, "reserved") <= most, f"fail closed: {key.id} never had that many RIs"
        for actor, (key, all_along) in self._asking.items():
            item = self.public[key]
            self._asking[actor] = (
                key,
                all_along and all(available(item, t) > 0 for t in (to_millis(actor.began), now)),
            )

    def _on_write(self, table_key, before, after):
        if not (key := BY_SK.get(table_key[1])):
            return
        actor = self.history.actor
        assert not actor.unread_zones & {key.zone, "all"}, "fail closed: a write after a failed read"
        if before and after:
            for name in ("version", "observed_at"):
                assert number(after, name) >= number(before, name), f"no going back: {name} fell"
        if table_key[0] == items.PRIVATE:
            stored = after and {"sk": "", "format": 1, "version": 0, "entries": after["entries"]["B"]}
            self.entries[key] = entries = items.decode_evidence(stored).entries if after else {}
            self.ended |= {(key, name) for name, entry in entries.items() if entry.ended}
            assert not any((key, name) in self.ended for name in self._holders(key)), "terminated is final"
            return
        self.public[key] = after
        if number(after, "valid_until") > number(before, "valid_until"):
            assert actor.kind == "sweep", "fail closed: only a sweep renews the age"
        if number(before, "observed_at") and after and before["reserved"] != after["reserved"]:
            assert actor.began >= (self.last_sweep or actor.began), (
                "no going back: an earlier read of the RIs"
            )
        for name, (token, expires_at) in leases(after).items() - leases(before).items():
            assert available(before, to_millis(actor.asked_at)) > 0, "never over-granted: no slot was free"
            held = leases(before).get(name, ("", 0))[1] > self.now()
            assert not held, "never over-granted: an open claim was replaced"
            self.grants[key, token, expires_at] = Grant(key, name, token, expires_at)
            self.tally["claims granted"] += 1

    def _holders(self, key):
        return {name for name, entry in self.entries.get(key, {}).items() if entry.holds}

    def on_ec2_call(self, action, request, failing):
        assert action.startswith("describe_"), "harmless"
        filters, actor = {f["Name"]: f["Values"] for f in request.get("Filters", [])}, self.history.actor
        self.tally["EC2 reads failed"] += failing
        if failing and "availability-zone" in filters:
            actor.unread_zones.update(filters["availability-zone"])
        elif failing and (actor.kind == "events" or action.startswith("describe_reserved")):
            actor.unread_zones.add("all")

    def tracked_pools(self):
        return set(self.entries)

    def on_swept(self):
        actor = self.history.actor
        self.last_sweep = max(self.last_sweep or actor.began, actor.began)
        self.tally["sweeps completed"] += 1
        for record in actor.served:
            if running(record) and pool_of(record) in self.entries and self.public[pool_of(record)]:
                self._shown(run_of(record))

    def on_handled(self, events, tracked):
        """A fresh event must be in the ledger, unless it is back on the queue for a reason."""
        actor = self.history.actor
        shown = {record["InstanceId"]: record for record in actor.served}
        for event, kept in events:
            self.tally["events handled"] += 1
            name, time = event["detail"]["instance-id"], datetime.fromisoformat(event["time"])
            if self.clock() - time >= LAG or name not in self.account.changed_at:
                continue
            truth = self.account.ec2.instances[name]
            key, reading = pool_of(truth), shown.get(name, truth)
            # A reading from before a change of type looks like the event come true.
            if key not in tracked or (running(reading) and pool_of(reading) != key):
                continue
            if kept and (actor.failed or name not in shown or pool_of(reading) != key):
                continue
            if event["detail"]["state"] in ("pending", "running") and time >= truth["LaunchTime"]:
                self._shown(run_of(truth))
            elif event["detail"]["state"] == "terminated" and not kept and pool_of(reading) == key:
                assert name not in self._holders(key), f"prompt: {name} is still counted"
                self.tally["terminations seen"] += 1

    def _shown(self, run):
        if key := self.account.runs.get(run):
            self.known.add(run)
            assert run[0] in self._holders(key), f"prompt: {run[0]} is not counted"
            tokens = {token for token, _ in leases(self.public[key]).values()}
            for grant in self.grants.values():
                assert grant.run != run or grant.token not in tokens, "never over-granted: counted twice"

    def watch_claim(self, key, name, ttl):
        actor = self.history.actor
        self._asking[actor] = key, True
        try:
            claim = self.history.ledger.claim(key.id, name, ttl)
        finally:
            _, had_a_slot = self._asking.pop(actor)
        assert claim or not had_a_slot, "a claim was refused while a slot was free"
        self.tally["claims refused"] += claim is None
        return claim

    def _grant(self, claim):
        return self.grants[BY_SK[f"pool#{claim.pool_id}"], claim.token, to_millis(claim.expires_at)]

    def first_to_use(self, claim):
        """Two schedulers that use one claim id share one claim, and only one launch is due."""
        grant = self._grant(claim)
        first, grant.used = not grant.used, True
        return first

    def on_launched(self, claim, run):
        self._grant(claim).run = run

    def on_releasing(self, claim):
        self._grant(claim).released = True

    def check_exact(self):
        now = self.clock()
        for key in POOLS.values():
            item = self.public[key]
            least = self.account.reserved(key, now, now, outlasting=now + MAX_AGE)
            most = self.account.reserved(key, now, now, outlasting=now)
            assert least <= number(item, "reserved") <= most, f"exact: reserved of {key.id}"
            if number(item, "reserved"):
                used = sum(pool == key for pool in self.account.runs.values())
                assert number(item, "used") == used, (
                    f"exact: {key.id} has {used} instances, not {item['used']}"
                )
                assert number(item, "valid_until") > self.now(), "exact: stale after a sweep"
