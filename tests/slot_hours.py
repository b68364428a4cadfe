"""An in-memory deployment whose history a test can read, and whose history calls it can pause or fail."""

from datetime import timedelta

from harness.memory_aws.direct import BEGINNING, Deployment, is_about_slot_hours
from tests.damage import Account
from zonal_ri import aws
from zonal_ri.accounting.times import to_millis
from zonal_ri.catalog import download
from zonal_ri.handlers.runtime import Runtime
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.ledger import clock
from zonal_ri.ledger.history import read_days
from zonal_ri.sandbox.catalog import Stock
from zonal_ri.sandbox.ec2_api import refusal

FIRST_DAY = ("history", "2026-07-01")
SECOND_DAY = ("history", "2026-07-02")


class _Interruptible(Deployment):
    def __init__(self):
        super().__init__()
        self.next_call = {}  # by action: what to do in place of the history's next such call

    def call(self, service, action, request):
        def send():
            return Deployment.call(self, service, action, request)

        if is_about_slot_hours(request) and action in self.next_call:
            return self.next_call.pop(action)(send)
        return send()


class Books(Account):
    def __init__(self):
        super().__init__(backend=_Interruptible())
        self.next_call = self.backend.next_call

    def name_the_tag(self, key):
        self.with_settings(owner_tag=key)

    def with_settings(self, **changes):
        settings = self.runtime.reconciler.settings.model_copy(update=changes)
        self.runtime = Runtime.of(settings, self.backend.client, self.clock, quiet=True)

    def for_commands(self, monkeypatch):
        """They read this in-memory ledger, at its time, and the sandbox's list prices."""
        prices = Exports()
        prices.add("", {"PriceList": Stock().price_list()})
        monkeypatch.setenv("ZONAL_RI_TABLE", self.table)
        monkeypatch.setattr(aws, "client", lambda *_, **__: self.dynamodb)
        monkeypatch.setattr(download, "complete", lambda *_, **__: prices)
        monkeypatch.setattr(clock, "system_time", self.clock)
        return self

    def go_to(self, **since_beginning):
        self.clock.advance((BEGINNING + timedelta(**since_beginning) - self.clock()).total_seconds())

    def sweep_for(self, minutes, every=1):
        for _ in range(minutes // every):
            self.sweep(after=60 * every)

    def totals(self):
        """By (date, pool id), since the beginning."""
        return read_days(self.runtime.reconciler.store.table, to_millis(BEGINNING), self.now()).totals

    def minutes(self, pool_id):
        """Slot-minutes (used, idle, unknown), by day of the month."""
        return {
            day.day: (totals.used / 60_000, totals.idle / 60_000, totals.unknown / 60_000)
            for (day, name), totals in self.totals().items()
            if name == pool_id
        }


def refused(send):
    raise refusal("InternalServerError")


def answer_lost(send):
    send()
    raise refusal("InternalServerError")


def resent(send):
    send()
    return send()


def paused_for(meanwhile):
    def pause(send):
        meanwhile()
        return send()

    return pause
