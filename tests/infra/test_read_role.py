"""The StackSet's role, held against the calls that reading an Organization makes."""

import yaml

from harness.world import ROOT
from zonal_ri.inventory import live_organization
from zonal_ri.inventory.live_access import DEFAULT_ROLE


class TemplateLoader(yaml.SafeLoader):
    pass


TemplateLoader.add_multi_constructor("!", lambda loader, tag, node: {tag: node.value})
TEMPLATE = yaml.load((ROOT / "infra/stackset/read-role.yaml").read_text(), TemplateLoader)
ROLE = TEMPLATE["Resources"]["ReadRole"]["Properties"]


def iam_name(action, service=None):
    service = service or ("savingsplans" if "savings_plan" in action else "organizations")
    return f"{service}:{action.title().replace('_', '')}"


def test_the_role_allows_just_what_is_called_through_it(world):
    organization = world.sandbox.organization
    payer = organization.management = organization.add("222222222222", "payer")
    payer.savings_plans.buy(1)
    called = set()
    payer.api.before = lambda action, _: called.add(iam_name(action, "ec2"))
    organization.before = lambda account, action, _: account == payer.id and called.add(iam_name(action))

    reading = live_organization.read_accounts(
        None, organization=True, role=None, now=world.clock(), progress=print
    )
    found = reading.organization()

    assert (len(found.plans), found.unread) == (1, ())
    statements = [each for policy in ROLE["Policies"] for each in policy["PolicyDocument"]["Statement"]]
    assert {action for statement in statements for action in statement["Action"]} == called
    assert "ManagedPolicyArns" not in ROLE


def test_the_role_has_the_commands_default_name_and_trusts_nobody_by_default():
    parameters = TEMPLATE["Parameters"]
    assert parameters[ROLE["RoleName"]["Ref"]]["Default"] == DEFAULT_ROLE
    (trust,) = ROLE["AssumeRolePolicyDocument"]["Statement"]
    assert "Default" not in parameters[trust["Principal"]["AWS"]["Ref"]]
