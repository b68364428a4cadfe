"""No answer of `Inputs` depends on what was asked before it."""

import pytest

from harness.world import POOL
from tests.inventory.refusals import refusing
from zonal_ri.errors import AwsError
from zonal_ri.inputs.opening import choose_inputs
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.sandbox.account import SIBLING, populate
from zonal_ri.sandbox.ec2 import ACCOUNT


@pytest.fixture
def organization(world):
    populate(world.sandbox.organization)
    return world.sandbox.organization


@pytest.fixture
def inputs(world, organization):
    options = CommitmentOptions(organization=True)
    return choose_inputs([], options, region=None, now=world.clock(), note=lambda line: None)


def instances_of(inputs, account):
    (found,) = (each for each in inputs.reading.accounts if each.id == account)
    return {instance.id for instance in found.instances()}


def test_the_pools_are_counted_though_the_commitments_were_not_asked_for(inputs):
    assert POOL in {pool.pool_id for pool in inputs.pools()}


def test_an_earlier_answer_does_not_decide_a_clusters_account(inputs):
    assert inputs.home == ACCOUNT
    theirs = inputs.for_cluster(instances_of(inputs, SIBLING))
    assert POOL not in {pool.pool_id for pool in theirs.pools()}
    assert (theirs.home, inputs.home) == (SIBLING, ACCOUNT)


def test_the_accounts_are_read_again_only_when_renewed(inputs, organization):
    theirs = inputs.for_cluster(instances_of(inputs, SIBLING))
    theirs.pools()
    organization.before = refusing("AccessDeniedException", "list_accounts")
    assert theirs.counts().holdings
    with pytest.raises(AwsError):
        theirs.renewed().counts()


def test_renewed_inputs_keep_their_account(inputs):
    assert inputs.for_cluster(instances_of(inputs, SIBLING)).renewed().home == SIBLING


def test_a_failed_read_gives_no_pools_though_a_second_would_work(inputs, organization):
    organization.before = refusing("AccessDeniedException", "list_accounts")
    with pytest.raises(AwsError):
        inputs.counts()
    organization.before = lambda *_: None
    assert inputs.pools() == ()
