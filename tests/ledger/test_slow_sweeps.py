"""Two sweeps that are as slow as their timeout allows, and an EC2 that trails as far as `lag` allows."""

from harness.memory_aws.direct import Deployment
from harness.world import G5, POOL, A
from zonal_ri.handlers import sweep


class Stalling(Deployment):
    """Lets other things happen while a sweep waits for its listing, or just after it has the listing."""

    before_listing = after_listing = None

    def call(self, service, action, request):
        if action != "describe_instances":
            return super().call(service, action, request)
        before, after = self.before_listing, self.after_listing
        self.before_listing = self.after_listing = None
        if before:
            before()
        response = super().call(service, action, request)
        if after:
            after()
        return response

    def sweep(self):
        sweep.handle({}, self.runtime)
        return self.ledger.offerings()[0].used


def test_an_instance_that_a_slow_sweep_saw_end_is_not_revived_by_a_second():
    account = Stalling()
    account.ec2.buy(G5, A, 2)
    instance = account.ec2.launch(G5, A)
    assert account.sweep() == 1
    assert account.ledger.claim(POOL, "job")  # an open claim makes the listing include ended instances

    def end_it_late():
        account.clock.advance(179)
        account.ec2.terminate(instance)

    account.before_listing = end_it_late
    assert account.sweep() == 0

    def count_another_late():
        account.api.lag = lambda: 0
        account.clock.advance(179)
        account.ec2.launch(G5, A)
        assert account.sweep() == 1

    account.clock.advance(118)
    account.api.lag = lambda: 119
    account.after_listing = count_another_late
    assert account.sweep() == 1
