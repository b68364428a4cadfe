"""The machines that actors run on, each with a system clock that may be wrong."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from harness.memory_aws.direct import SETTINGS
from zonal_ri import Ledger


class Machines:
    def __init__(self, history):
        self.history = history
        reconciler = replace(history.runtime.reconciler, clock=self._system_time)
        self.runtime = replace(history.runtime, reconciler=reconciler)
        self._ledgers = {}  # by the machine's skew

    def ledger(self):
        """A scheduler that has just started, or one that has met DynamoDB's clock before.

        It is given no `clock`, because it would trust one.
        """
        history, skew = self.history, self.history.actor.skew
        if skew not in self._ledgers or history.random.random() < 0.5:
            client = history.client("dynamodb")
            self._ledgers[skew] = Ledger(SETTINGS.table, client=client, sleep=self._sleep)
        return self._ledgers[skew]

    @contextmanager
    def running(self):
        with (
            patch("zonal_ri.ledger.clock.system_time", self._system_time),
            patch("zonal_ri.ledger.backoff.monotonic", lambda: self.history.clock.now.timestamp()),
        ):
            yield

    def _system_time(self):
        return self.history.clock.now + self.history.actor.skew

    def _sleep(self, seconds):
        self.history.tally["pauses after throttling"] += 1
        self.history.actor.pause()
