"""One history: an account that changes, and actors that are paused, failed and killed between calls."""

import json
import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

from greenlet import getcurrent, greenlet

from tests.simulation.account import KEYS, Account
from tests.simulation.direct import Deployment
from tests.simulation.referee import Referee
from zonal_ri import ZonalRiError
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.sandbox.ec2_api import refusal
from zonal_ri.sandbox.pipeline import SCHEDULED

LAG = 120
STEPS = 250
TIMEOUTS = {"events": 30, "sweep": 180, "scheduler": 600}


@dataclass(eq=False)
class Actor:
    kind: str
    began: datetime
    thread: greenlet = None
    pace: float = 1  # how often it gets a turn
    asked_at: datetime = None  # when it made the request now in flight
    served: list = field(default_factory=list)  # the instance records that EC2 gave it
    failed: bool = False
    unread_zones: set = field(default_factory=set)  # where an EC2 read failed


class History(Deployment):
    def __init__(self, seed):
        super().__init__()
        self.random = rng = random.Random(seed)
        self.log, self.actors, self._serial = [], [], count()
        self.account = Account(self.ec2, rng, self.note)
        self.referee = Referee(self)
        # Each history has weather of its own, so that calm ones get deep and stormy ones get strange.
        self.faults, self.loss = rng.choice([0, 0.02, 0.1]), rng.choice([0, 0.1, 0.5])
        lagging = rng.choice([0, 0.3, 0.8])
        self.api.lag = lambda: rng.randrange(rng.choice([10, LAG])) if rng.random() < lagging else 0
        self.api.page_size = rng.choice([1, 2, 1000])
        self.moves = {
            self._turn: 55,
            self._tick: 8,
            self._deliver: 8,
            self._sweep: rng.choice([2, 6]),
            self._schedule: rng.choice([1, 6]),
            self.account.change_instance: rng.choice([3, 8]),
            self.account.change_ris: rng.choice([0, 1, 4]),
            self._crash: 25 * self.faults,
        }

    @property
    def actor(self):
        return getcurrent().actor

    def note(self, *what):
        self.log.append((self.clock(), *what))

    def run(self):
        try:
            self._finish(self._sweep())
            for move in self.random.choices(list(self.moves), self.moves.values(), k=STEPS):
                move()
                self.referee.after_step()
            self._calm_down()
        finally:
            for actor in self.actors:
                actor.thread.throw()

    def call(self, service, action, request):
        actor = self.actor
        actor.asked_at = self.clock()
        actor.thread.parent.switch()
        failing = self.random.random() < self.faults
        actor.failed |= failing
        self.note(actor.kind, actor.began.time(), action, request.get("UpdateExpression", ""), failing)
        if service == "ec2":
            self.referee.on_ec2_call(action, request, failing)
        if failing and (service == "ec2" or self.random.random() < 0.4):
            raise refusal("ThrottlingException")
        response = super().call(service, action, request)
        actor.served += [r["Instances"][0] for r in response.get("Reservations", [])]
        if failing:  # the write went through and its answer was lost: boto3 resends it, or gives up
            if self.random.random() < 0.5:
                raise refusal("ThrottlingException")
            actor.thread.parent.switch()
            return super().call(service, action, request)
        return response

    def _spawn(self, kind, work):
        def guarded():
            try:
                work()
            except ZonalRiError as error:
                if "Throttling" not in str(error) and "never been swept" not in str(error):
                    raise

        actor = Actor(kind, self.clock(), greenlet(guarded), self.random.choice([1, 1, 1, 0.1]))
        actor.thread.actor = actor
        self.actors.append(actor)
        self._resume(actor)
        return actor

    def _resume(self, actor):
        actor.thread.switch()
        if actor.thread.dead:
            self.actors.remove(actor)

    def _finish(self, actor):
        while not actor.thread.dead:
            self._resume(actor)
            self.referee.after_step()

    def _turn(self):
        if self.actors:
            (actor,) = self.random.choices(self.actors, [actor.pace for actor in self.actors])
            for _ in range(self.random.choice([1, 1, 3, 8])):
                if not actor.thread.dead:
                    self._resume(actor)
                    self.referee.after_step()
            if self.random.random() < 0.25:  # it stalls, or wakes
                actor.pace = self.random.choice([1, 0.03])

    def _kill(self, actor):
        self.note("killed", actor.kind, actor.began.time())
        self.actors.remove(actor)
        actor.thread.throw()

    def _crash(self):
        if self.actors:
            self._kill(self.random.choice(self.actors))

    def _tick(self, seconds=None):
        self.clock.advance(seconds or self.random.choice([1, 1, 2, 2, 5, 5, 10, 20, 40, 110]))
        for actor in list(self.actors):
            if (self.clock() - actor.began).total_seconds() >= TIMEOUTS[actor.kind]:
                self._kill(actor)

    def _sweep(self):
        def work():
            if not sweep.handle(SCHEDULED, self.runtime)["superseded"]:
                self.referee.on_swept()

        return self._spawn("sweep", work)

    def _deliver(self):
        batch = []
        for _ in range(min(len(self.events), self.random.choice([1, 2, 10]))):
            event = self.events.pop(self.random.choice([-1, self.random.randrange(len(self.events))]))
            if self.random.random() < 0.1:
                self.events.insert(0, event)  # it will come again
            if self.random.random() >= self.loss:
                batch.append(event)
        changes = [event for event in batch if "state" in event["detail"]]
        if len(changes) < len(batch):
            self._sweep()

        def work():
            self.note("delivered", [(e["time"], *e["detail"].values()) for e in changes])
            tracked = self.referee.tracked_pools()
            records = [{"messageId": str(n), "body": json.dumps(e)} for n, e in enumerate(changes)]
            response = instance_change.handle({"Records": records}, self.runtime)
            kept = {int(failure["itemIdentifier"]) for failure in response["batchItemFailures"]}
            self.events.extend(changes[n] for n in sorted(kept))
            self.referee.on_handled([(e, n in kept) for n, e in enumerate(changes)], tracked)

        return self._spawn("events", work) if changes else None

    def _schedule(self):
        rng = self.random
        key, name = rng.choice(KEYS), f"job-{rng.randrange(4)}"

        def work():
            claim = self.referee.watch_claim(key, name, timedelta(seconds=rng.choice([15, 60, 300])))
            if claim is None or not self.referee.first_to_use(claim):
                return
            self.actor.thread.parent.switch()
            if (roll := rng.random()) < 0.6:
                self.referee.on_launched(claim, self.account.launch(key, claim.tags))
            elif roll < 0.9:  # the rest crash
                self.referee.on_releasing(claim)
                self.ledger.release(claim)
                self.ledger.release(claim)

        self._spawn("scheduler", work)

    def _calm_down(self):
        """EC2 is still for `lag`. One sweep must then be exact, and stragglers must not undo it."""
        self.faults = 0
        while self.account.underway:
            self._tick(1)
            self.account.change_ris()
        for actor in [actor for actor in self.actors if actor.kind == "scheduler"]:
            self._kill(actor)
        self._tick(LAG)
        self._finish(self._sweep())
        self.referee.check_exact()
        while self.actors or self.events:
            self._deliver()
            self._turn()
        self._tick(1)
        self._finish(self._sweep())
        self.referee.check_exact()


def run(seed):
    """Returns the referee's tally. A broken promise raises AssertionError, with the history as a note."""
    history = History(seed)
    try:
        history.run()
    except AssertionError as error:
        lines = (" ".join(map(str, [time.time(), *what])) for time, *what in history.log)
        error.add_note("\n".join([*lines, f"seed {seed}"]))
        raise
    return history.referee.tally
