"""Taking out the budgets that share an original's."""

import json

import pytest

from zonal_ri.karpenter.protection import NO_CONSOLIDATION, SHARED_BUDGETS, without_shared_budgets

ONE = {"nodes": "1"}
NO_DRIFT = {"nodes": "0", "reasons": ["Drifted"]}


def nodepool(budgets, **annotations):
    disruption = {"consolidateAfter": "1m", "budgets": budgets}
    return {"metadata": {"annotations": {"other": "kept"} | annotations}, "spec": {"disruption": disruption}}


def test_a_users_budget_that_equals_a_shared_one_stays_where_it_was():
    shared = {SHARED_BUDGETS: json.dumps([NO_DRIFT])}
    given = nodepool([NO_DRIFT, ONE, NO_DRIFT, NO_CONSOLIDATION], **shared)
    assert without_shared_budgets(given) == nodepool([NO_DRIFT, ONE, NO_CONSOLIDATION])


@pytest.mark.parametrize("listed", ["", "junk", "7", json.dumps(ONE), json.dumps([NO_DRIFT, 7])])
def test_an_edited_list_takes_out_no_other_budget(listed):
    assert without_shared_budgets(nodepool([ONE], **{SHARED_BUDGETS: listed})) == nodepool([ONE])
