"""Steps that the ledger's tests share."""

from itertools import count

from harness.memory_aws.direct import Deployment
from harness.world import G5, A
from tests.damage import Account


def before_request(account, monkeypatch, number, interruption):
    """Lets something happen while a coming request to DynamoDB is on its way. The next is number 1."""
    send, numbers = account.backend.table.call, count(1)

    def call(action, request):
        if next(numbers) == number:
            interruption()
        return send(action, request)

    monkeypatch.setattr(account.backend.table, "call", call)


class Interrupted(Deployment):
    """`before_write` runs once, just before the next write to the table."""

    before_write = None

    def call(self, service, action, request):
        if action == "update_item" and self.before_write:
            interruption, self.before_write = self.before_write, None
            interruption()
        return super().call(service, action, request)


def with_slots(slots, world=None):
    account = Account(world, Interrupted())
    account.ec2.buy(G5, A, slots)
    account.sweep()
    return account


def counts(account):
    pool = account.pool()
    return pool.used, pool.claimed, pool.available


def launch(account, claim):
    instance = account.ec2.launch(G5, A, tags=claim.tags)
    account.notify(instance, "running")
    return instance
