"""A stack deployed by the last release is updated in place."""

import json
import os
import re
import sys

import pytest

from harness.processes.tools import run
from harness.templates import actions, statements
from harness.world import ROOT
from tests.released import released_tree

pytestmark = pytest.mark.system

# Every option of that release, each away from its default.
OPTIONS = {
    "stack_name": "Other",
    "architecture": "x86_64",
    "alarm_topic_arn": "arn:aws:sns:us-east-1:123456789012:on-call",
    "max_age_seconds": "600",
    "lag_seconds": "60",
    "sweep_memory_mb": "1769",
    "log_retention_days": "7",
    "pool_metrics": "true",
    "permissions_boundary_arn": "arn:aws:iam::123456789012:policy/boundary",
    "kms_key_arn": "arn:aws:kms:us-east-1:123456789012:key/1234abcd",
    "tags": '{"team": "ml"}',
    "dashboard": "false",
}
SYNTHESIZE = """
import json, runpy, sys
from aws_cdk import App, assertions
from aws_cdk.aws_lambda import Code
from zonal_ri_cdk import bundle
from zonal_ri_cdk.options import read_options
from zonal_ri_cdk.stack import empty_stack, fill

folder, options, example = sys.argv[1:]

def synthesize(context):
    app = App(context=json.load(open("cdk.json"))["context"] | context)
    options = read_options(app)
    stack = fill(empty_stack(app, options), options, Code.from_asset(folder))
    return assertions.Template.from_stack(stack).to_json() | {"Options": options.model_dump()}

bundle.build = lambda architecture: folder
print(json.dumps({
    "defaults": synthesize({}),
    "options": synthesize(json.loads(options)),
    "example": assertions.Template.from_stack(runpy.run_path(example)["stack"]).to_json(),
}))
"""


@pytest.fixture(scope="module")
def synthesized(tmp_path_factory):
    """By the release's code and by ours. Both run the release's example app, as a user would."""
    bundle = tmp_path_factory.mktemp("bundle")
    arguments = (bundle, json.dumps(OPTIONS), released_tree() / "examples/cdk_app.py")

    def synthesize(tree):
        path = os.pathsep.join([str(tree / "functions"), str(tree / "infra/cdk")])
        return json.loads(run(sys.executable, "-c", SYNTHESIZE, *arguments, cwd=tree, PYTHONPATH=path))

    return synthesize(released_tree()), synthesize(ROOT)


@pytest.fixture(params=["defaults", "options", "example"])
def templates(synthesized, request):
    return [by_context[request.param] for by_context in synthesized]


def test_every_logical_id_stays(templates):
    before, after = ({name: r["Type"] for name, r in t["Resources"].items()} for t in templates)
    assert before.items() <= after.items()


@pytest.mark.parametrize("context", ["defaults", "options"])
def test_every_option_stays(synthesized, context):
    before, after = (by_context[context]["Options"] for by_context in synthesized)
    assert before.keys() == OPTIONS.keys()
    assert before.items() <= after.items()


def test_every_output_stays(templates):
    before, after = templates
    assert before["Outputs"].items() <= after["Outputs"].items()


def test_what_holds_data_or_is_attached_to_users_roles_is_not_replaced(templates):
    before, after = (template["Resources"] for template in templates)
    replaced_if_changed = {
        "AWS::DynamoDB::Table": ["TableName", "KeySchema"],
        "AWS::SQS::Queue": ["QueueName", "FifoQueue"],
        "AWS::Logs::LogGroup": ["LogGroupName"],
        "AWS::IAM::ManagedPolicy": ["ManagedPolicyName", "Description", "Path"],
    }
    assert replaced_if_changed.keys() <= {resource["Type"] for resource in before.values()}
    for name, resource in before.items():
        for key in replaced_if_changed.get(resource["Type"], []):
            assert resource.get("Properties", {}).get(key) == after[name].get("Properties", {}).get(key), name


@pytest.mark.parametrize(("context", "policy"), [("defaults", "Reader"), ("example", "SyncDefaultPolicy")])
def test_a_role_that_was_set_up_for_sync_gains_the_rights_to_read_commitments(synthesized, context, policy):
    (documented,) = re.findall(r"```json(.*?)```", (ROOT / "docs/accounts.md").read_text(), re.DOTALL)
    own_account, organization, _entering = json.loads(documented)["Statement"]
    needed = {*actions(own_account), *actions(organization)}
    before, after = (
        {action for each in statements(by_context[context]["Resources"], policy) for action in actions(each)}
        for by_context in synthesized
    )
    assert not needed <= before
    assert before | needed <= after
