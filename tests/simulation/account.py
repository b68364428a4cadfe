"""What happens in the simulated account, and the truth about it."""

from collections import defaultdict
from datetime import timedelta

from zonal_ri.accounting.pools import PoolKey

A, B = "us-east-1a", "us-east-1b"
PLACES = [(A, "g5.xlarge"), (A, "g5.2xlarge"), (B, "g5.xlarge")]
POOLS = {place: PoolKey(*place, "Linux/UNIX", "default") for place in PLACES}
KEYS = [*POOLS.values(), *[POOLS[PLACES[0]]] * 3]  # most of the action is in one pool
SECOND = timedelta(seconds=1)


def pool_of(record):
    """The pool that an instance fills while it runs, worked out with none of the product's code."""
    if not record.get("InstanceLifecycle"):
        return POOLS.get((record["Placement"]["AvailabilityZone"], record["InstanceType"]))
    return None


def running(record):
    return record["State"]["Name"] in ("pending", "running")


def run_of(record):
    """Names one stretch from a start to a stop."""
    return record["InstanceId"], record["LaunchTime"]


class Account:
    def __init__(self, ec2, random, note):
        self.ec2, self.random, self.note, self.clock = ec2, random, note, ec2.clock
        self.changed_at = {}
        self.runs = {}  # the pool of each run that is going on now
        self.terms = defaultdict(dict)  # by pool and RI: [slots, since, End, when it was given up]
        self.underway, self._ris_changed_at = [], None
        self.clock.advance(-1000)
        for key in POOLS.values():
            self._buy(key)
            self.launch(key)
            self.clock.advance(1)
        self.clock.advance(1000)

    def launch(self, key, tags=None, **fields):
        instance_id = self.ec2.launch(key.instance_type, key.zone, tags=tags, state="pending", **fields)
        self._changed(instance_id)
        return run_of(self.ec2.instances[instance_id])

    def change_instance(self):
        rng, now = self.random, self.clock()
        settled = [name for name, time in self.changed_at.items() if time < now]
        if not settled or rng.random() < 0.15:
            self.launch(rng.choice(KEYS), InstanceLifecycle=rng.choice([None, None, None, "spot"]))
            return
        name = rng.choice(settled)
        record = self.ec2.instances[name]
        self.runs.pop(run_of(record), None)
        match record["State"]["Name"]:
            case "pending" | "running":
                self.ec2.move(name, rng.choice(["running", "stopping", "stopped", "stopped", "terminated"]))
            case "stopping":
                self.ec2.move(name, "stopped")
            case "stopped":
                if rng.random() < 0.3:
                    self.ec2.instances.change(name, InstanceType=rng.choice(KEYS).instance_type)
                self.ec2.start(name, "pending")
            case _:
                if now - self.changed_at[name] > 600 * SECOND:
                    self.ec2.instances[name] = None
                    del self.changed_at[name]
                return
        self._changed(name)

    def change_ris(self):
        rng, now = self.random, self.clock()
        if now == self._ris_changed_at:  # the truth is kept by the second
            return
        self._ris_changed_at = now
        if self.underway and rng.random() < 0.7:
            self._advance_modification()
            return
        key = rng.choice(KEYS)
        busy = {source for _, source, *_ in self.underway} | {t for *_, ts in self.underway for t in ts}
        owned = [
            ri
            for ri, (_, since, end, gone) in self.terms[key].items()
            if not gone and since < now < end and ri not in busy
        ]
        if not owned or rng.random() < 0.25:
            self._buy(key)
        elif rng.random() < 0.3:
            self.ec2.ris.change(sold := rng.choice(owned), State="retired")
            self.terms[key][sold][3] = now
            self.note("sold", key.id, sold[-3:])
        else:
            self.underway.append((key, source := rng.choice(owned), self.ec2.modify(source), []))
            self.note("modifying", key.id, source[-3:])

    def reserved(self, key, since, until, outlasting):
        """The most slots that the pool had at any moment of a period, in RIs that end after a time."""
        terms = [term for term in self.terms[key].values() if term[2] > outlasting]
        moments = {since} | {start for _, start, *_ in terms if since < start <= until}
        return max(
            sum(slots for slots, start, _, gone in terms if start <= moment and not (gone and gone <= moment))
            for moment in moments
        )

    def _changed(self, name):
        record = self.ec2.instances[name]
        self.changed_at[name] = self.clock()
        if running(record) and pool_of(record):
            self.runs[run_of(record)] = pool_of(record)
        self.note(name, record["State"]["Name"], pool_of(record) and pool_of(record).id)

    def _buy(self, key):
        term = self.random.choice([timedelta(days=365)] * 3 + [1500 * SECOND])
        ri = self.ec2.buy(key.instance_type, key.zone, self.random.randint(1, 4), term=term)
        self._own(ri)

    def _own(self, ri):
        record = self.ec2.ris[ri]
        key = POOLS[record["AvailabilityZone"], record["InstanceType"]]
        self.terms[key][ri] = [record["InstanceCount"], self.clock(), record["End"], None]
        self.note("owns", key.id, ri[-3:], record["InstanceCount"], record["End"])

    def _advance_modification(self):
        key, source, modification, targets = self.underway[0]
        if targets:
            self.ec2.fulfil(modification, targets)
            self.underway.pop(0)
            self.note("fulfilled", source[-3:])
            return
        zones = [zone for zone, instance_type in PLACES if instance_type == key.instance_type]
        shares = self.random.choices(zones, k=self.terms[key][source][0])
        targets += self.ec2.make_targets(source, {z: shares.count(z) for z in zones if z in shares})
        self.terms[key][source][3] = self.clock()
        for target in targets:
            self._own(target)
