"""One history: an account that changes, and actors that are paused, failed and killed between calls."""

import json
import random
from collections import Counter
from datetime import timedelta
from functools import cache, partial

from greenlet import getcurrent, greenlet

from harness.memory_aws.direct import Deployment, is_about_slot_hours
from tests.simulation.account import KEYS, POOLS, Fleet
from tests.simulation.actors import Actor
from tests.simulation.edits import Editor
from tests.simulation.machines import Machines
from tests.simulation.referee import Referee
from tests.simulation.reservations import Reservations
from tests.simulation.stored import PUBLIC_KEYS
from tests.simulation.weather import weather_of
from zonal_ri import Claim, ZonalRiError
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.sandbox.ec2_api import refusal
from zonal_ri.sandbox.pipeline import SCHEDULED

LAG = 120
STEPS = 250
MOST_STEPS_TO_DRAIN = 5_000
NODEPOOL_TAG = {"karpenter.sh/nodepool": "gpus"}
# A handler with a wrong clock excuses its pools from most checks, so it is made the rarer fault.
RISKS = {"scheduler": 1, "reader": 1, "sweep": 0.3, "events": 0.1}
SKEWS = [-3600, -360, -45, 45, 120, 3600]  # seconds


class History(Deployment):
    def __init__(self, seed):
        super().__init__()
        self.random = rng = random.Random(seed)
        self.weather = weather = weather_of(seed, rng)
        self.log, self.actors, self.tally = [], [], Counter()
        self.fleet = Fleet(self.ec2, rng, self.note)
        self.ris = Reservations(self.ec2, rng, self.note, self.tally)
        self.referee = Referee(self)
        self.machines = Machines(self)
        self.calm = False
        self.hot_items = {}  # how many more writes each will refuse
        self.api.lag = lambda: rng.randrange(rng.choice([10, LAG])) if rng.random() < weather.lagging else 0
        self.api.page_size = weather.page_size
        if not weather.sparse_pages:
            self.runtime.reconciler.ec2.page_size = weather.page_size
        editor = Editor(self)
        self.moves = {
            self._turn: 55,
            self._tick: 8,
            self._deliver: 8,
            self._sweep: weather.sweeps,
            self._schedule: weather.schedulers,
            self._read: weather.readers,
            self.fleet.change: weather.instance_changes,
            self.ris.change: weather.ri_changes,
            self._crash: 25 * weather.faults,
            self._overheat: weather.throttling,
            editor.add_bad_claim: weather.bad_claims,
            editor.damage_item: weather.bad_items,
            editor.add_later_field: weather.later_fields,
        }

    @property
    def actor(self):
        return getcurrent().actor

    def note(self, *what):
        self.log.append((self.clock.now, *what))

    def run(self):
        moves = self.random.choices(list(self.moves), self.moves.values(), k=STEPS)
        if self.weather.retirement:
            moves[self.random.randrange(STEPS // 3)] = self._retire_a_pool
        try:
            self._begin()
            for move in moves:
                move()
                self.referee.after_step()
            self._calm_down()
        finally:
            for actor in self.actors:
                actor.thread.throw()

    def call(self, service, action, request):
        if is_about_slot_hours(request):
            # No count rests on these, and a random draw here would change every pinned seed's history.
            # tests/reconciler/test_history_races.py pauses and fails them.
            return super().call(service, action, request)
        actor = self.actor
        joining = "#shared" in request.get("UpdateExpression", "")
        if actor.hurried or (joining and not self.weather.sharing):
            return super().call(service, action, request)  # see FIRST_WITH_SHARING
        actor.asked_at = self.clock.now
        actor.pause()
        failing = not self.calm and self.random.random() < self.weather.faults
        actor.failed |= failing
        self.note(actor, action, request, "fails" if failing else "")
        if service == "ec2":
            self.referee.on_ec2_call(action, request, failing)
        elif self.hot_items and action == "update_item":
            self._throttle_if_hot(request["Key"])
        if failing and (service == "ec2" or self.random.random() < 0.4):
            raise refusal("ThrottlingException")
        response = super().call(service, action, request)
        actor.served += [r["Instances"][0] for r in response.get("Reservations", [])]
        if failing:  # the write went through and its answer was lost: boto3 resends it, or gives up
            if self.random.random() < 0.5:
                raise refusal("ThrottlingException")
            actor.pause()
            return super().call(service, action, request)
        return response

    def _overheat(self):
        self.hot_items[PUBLIC_KEYS[self.random.choice(KEYS)]] = self.random.choice([1, 1, 2, 10])

    def _throttle_if_hot(self, key):
        at = key["pk"]["S"], key["sk"]["S"]
        if self.hot_items.get(at):
            self.hot_items[at] -= 1
            self.actor.throttled += 1
            self.note("throttled")
            self.tally["writes throttled"] += 1
            raise refusal("ProvisionedThroughputExceededException")

    def _spawn(self, kind, work):
        def guarded():
            try:
                work()
            except ZonalRiError as error:
                self.note(actor, "failed:", error)
                if not self.referee.excuses(error):
                    raise AssertionError(f"spoils only itself: {kind} failed: {error}") from error
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise AssertionError(f"spoils only itself: {kind} died of {error!r}") from error

        risk = 0 if self.calm else self.weather.wrong_clocks * RISKS[kind]
        wrong = risk and self.random.random() < risk
        actor = Actor(
            kind=kind,
            began=self.clock.now,
            born=self.tally["steps"],
            thread=greenlet(guarded),
            pace=self.random.choice([1, 1, 1, 0.1]),
            skew=timedelta(seconds=self.random.choice(SKEWS) if wrong else 0),
        )
        if wrong:
            self.note(actor, "has a clock ahead by", actor.skew.total_seconds())
        actor.thread.actor = actor
        self.actors.append(actor)
        self._resume(actor)
        return actor

    def _resume(self, actor):
        actor.thread.switch()
        if actor.thread.dead:
            self.actors.remove(actor)
        self.referee.after_step()

    def _finish(self, actor):
        while not actor.thread.dead:
            self._resume(actor)

    def _turn(self):
        if self.actors:
            (actor,) = self.random.choices(self.actors, [actor.pace for actor in self.actors])
            for _ in range(self.random.choice([1, 1, 3, 8])):
                if not actor.thread.dead:
                    self._resume(actor)
            if self.random.random() < 0.25:  # it stalls, or wakes
                actor.pace = self.random.choice([1, 0.03])

    def _kill(self, actor):
        self.note(actor, "is killed")
        self.actors.remove(actor)
        actor.thread.throw()

    def _crash(self):
        if self.actors:
            self._kill(self.random.choice(self.actors))

    def _tick(self, seconds=None):
        self.clock.advance(seconds or self.random.choice([1, 1, 2, 2, 5, 5, 10, 20, 40, 110]))
        for actor in [actor for actor in self.actors if actor.timed_out(self.clock.now)]:
            self._kill(actor)

    def _sweep(self):
        def work():
            if not sweep.handle(SCHEDULED, self.machines.runtime)["superseded"]:
                self.referee.on_swept()

        return self._spawn("sweep", work)

    def _deliver(self):
        batch = []
        for _ in range(min(len(self.events), self.random.choice([1, 2, 10]))):
            event = self.events.pop(self.random.choice([-1, self.random.randrange(len(self.events))]))
            if self.random.random() < 0.1:
                self.events.insert(0, event)  # it will come again
            if self.random.random() >= self.weather.loss:
                batch.append(event)
        changes = [event for event in batch if "state" in event["detail"]]
        if len(changes) < len(batch):
            self._sweep()

        def work():
            self.note(self.actor, "is given", [(e["time"], *e["detail"].values()) for e in changes])
            tracked = self.referee.tracked_pools()
            records = [{"messageId": str(n), "body": json.dumps(e)} for n, e in enumerate(changes)]
            response = instance_change.handle({"Records": records}, self.machines.runtime)
            kept = {int(failure["itemIdentifier"]) for failure in response["batchItemFailures"]}
            self.events.extend(changes[n] for n in sorted(kept))
            self.referee.on_handled([(e, n in kept) for n, e in enumerate(changes)], tracked)

        return self._spawn("events", work) if changes else None

    def _read(self):
        return self._spawn("reader", lambda: self.referee.on_read(self.machines.ledger().snapshot()))

    def _schedule(self):
        rng = self.random
        key, name = rng.choice(KEYS), f"job-{rng.randrange(4)}"
        ttl = timedelta(seconds=rng.choice([15, 60, 300]))
        if self.weather.gangs and rng.random() < self.weather.gangs:
            # The gang is drawn when it is first delivered, and is the same each time after that.
            job = partial(self._launch_a_gang, key, ttl, cache(self._draw_a_gang))
        else:
            job = partial(self._launch_one, key, name, ttl)
        self._spawn("scheduler", job)
        while self.weather.sharing and rng.random() < 0.25:  # the job is delivered again
            self._spawn("scheduler", job)

    def _launch_one(self, key, name, ttl):
        rng = self.random
        ledger = self.machines.ledger()
        grant, claim = self.referee.watch_claim(key, name, partial(ledger.claim, key.id, name, ttl))
        if claim is None or self._stands_down(ledger, grant.callers, claim):
            return
        self._prepare_launch()
        roll = rng.random()
        if 0.65 <= roll < 0.9 or self._fails_beside_another(grant.callers):
            self._release(ledger, grant.callers, claim, times=2)
        elif roll < 0.65 and not grant.run:  # the rest crash, or find that the one launch has been made
            grant.run = self.fleet.launch(key, claim.tags | rng.choice([{}, NODEPOOL_TAG]))
            self.tally["launches by a second holder"] += grant.taker is not self.actor
            if roll < 0.15:
                self.fleet.terminate(grant.run)
                self.tally["instances that ended before any recount"] += 1

    def _draw_a_gang(self):
        count = self.random.choice([2, 2, 3])
        return f"gang-of-{count}-{self.random.randrange(2)}", count

    def _launch_a_gang(self, key, ttl, draw):
        rng = self.random
        name, count = draw()
        ledger = self.machines.ledger()
        gang, claim = self.referee.watch_gang(
            key, name, count, partial(ledger.claim, key.id, name, ttl, count=count)
        )
        if claim is None or self._stands_down(ledger, gang.callers, claim):
            return
        self._prepare_launch()
        # RunInstances may launch fewer than its MaxCount.
        launched = 0 if self._fails_beside_another(gang.callers) else rng.choice([0, count - 1, count, count])
        for _ in range(0 if gang.runs else launched):
            gang.runs.append(self.fleet.launch(key, claim.tags))
            if rng.random() < 0.25:
                self.fleet.terminate(gang.runs[-1])
        if not launched and rng.random() < 0.8:
            self._release(ledger, gang.callers, claim, times=2 if self.weather.sharing else 1)

    def _prepare_launch(self):
        """Some take long enough for another caller to be given the same claim."""
        for _ in range(self.random.choice([1, 1, 4, 8]) if self.weather.sharing else 1):
            self.actor.pause()

    def _stands_down(self, ledger, callers, claim):
        """See FIRST_WITH_SHARING."""
        if self.weather.sharing or callers.holding == {self.actor}:
            return False
        self.actor.hurried = True
        self._release(ledger, callers, claim, times=1)
        return True

    def _fails_beside_another(self, callers):
        """Failures of callers that share a claim are made likelier, so that they race with each other."""
        return self.weather.sharing and len(callers.asked) > 1 and self.random.random() < 0.4

    def _release(self, ledger, callers, claim, times):
        if self.weather.sharing and self.random.random() < 0.3:
            claim = Claim(claim.pool_id, claim.claim_id, claim.token)  # as the `release` command has it
        for _ in range(times):
            self.referee.watch_release(callers, claim, ledger.release)

    def _begin(self):
        # Half of the histories cross the top of an hour, where a modification's targets are oldest.
        self.clock.advance(self.random.randrange(*self.random.choice([(0, 3600), (2300, 2600)])))
        for key in POOLS.values():
            for _ in range(3 if self.weather.gangs else 1):
                self.ris.inherit(key)
            self.fleet.launch(key)
            self.clock.advance(1)
        self.clock.advance(1000)
        self._finish(self._sweep())

    def _retire_a_pool(self):
        """Skips most of the hour for which it is kept, so that its deletion races with its return."""
        self._finish_modifications()
        self.ris.sell_all(KEYS[0])
        self._tick(LAG)
        self._finish(self._sweep())
        self._tick(self.random.choice([3500, 3590, 3600]))

    def _finish_modifications(self):
        self._tick(1)
        while self.ris.underway:
            self.ris.advance()
            self._tick(1)

    def _calm_down(self):
        """EC2 is still for `lag`. One sweep must then be exact, and stragglers must not undo it."""
        self.calm = True
        self.hot_items.clear()
        self._finish_modifications()
        for actor in [actor for actor in self.actors if actor.kind == "scheduler" or actor.skew]:
            self._kill(actor)
        self._tick(LAG)
        self._finish(self._sweep())
        self.referee.check_exact()
        deadline = self.tally["steps"] + MOST_STEPS_TO_DRAIN
        while self.actors or self.events:
            assert self.tally["steps"] < deadline, "spoils only itself: an event fails for ever"
            self._deliver()
            self._turn()
        self._tick(1)
        self._finish(self._sweep())
        self.referee.check_exact()
        self._finish(self._read())


def run(seed):
    """Returns the tally. A broken promise raises AssertionError, with the history as a note."""
    history = History(seed)
    try:
        with history.machines.running():
            history.run()
    except AssertionError as error:
        lines = (" ".join(map(_described, [time.time(), *what])) for time, *what in history.log)
        error.add_note("\n".join([*lines, str(history.weather), f"seed {seed}"]))
        raise
    return history.tally


def _described(what):
    """A request is cut down to what tells it from the others."""
    if isinstance(what, dict) and "Filters" in what:
        return " ".join(what["Filters"][-1]["Values"])
    if not isinstance(what, dict) or "TableName" not in what:
        return str(what)
    key = [value["S"] for value in what.get("Key", {}).values()]
    values = what.get("ExpressionAttributeValues", {}).items()
    numbers = [f"{name}={value['N']}" for name, value in values if "N" in value]
    return " ".join([*key, what.get("UpdateExpression", "")[:40], *numbers])
