"""`ZonalRi` in a user's own stack, and the template that `package` writes."""

import json
import os
import shutil

import pytest

from harness.templates import actions, of_type, statements, synthesize
from zonal_ri import InputError

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="CDK needs Node")

BOUNDARY = "arn:aws:iam::123456789012:policy/boundary"
KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"


@pytest.fixture(scope="module")
def own_stack(tmp_path_factory):
    """It has the construct twice: once plain, and once with every option."""
    from aws_cdk import App, Stack, assertions, aws_iam, aws_kms, aws_lambda, aws_logs, aws_sns

    from zonal_ri_cdk import ZonalRi

    def role(name):
        return aws_iam.Role(stack, name, assumed_by=aws_iam.AccountRootPrincipal())

    stack = Stack(App(), "Platform")
    code = aws_lambda.Code.from_asset(str(tmp_path_factory.mktemp("bundle")))
    plain = ZonalRi(stack, "Plain", code=code)
    plain.grant_read(role("Viewer")).assert_success()
    plain.grant_read(role("Narrow"), ledger_only=True).assert_success()
    ZonalRi(
        stack,
        "Strict",
        code=code,
        permissions_boundary=aws_iam.ManagedPolicy.from_managed_policy_arn(stack, "Boundary", BOUNDARY),
        encryption_key=aws_kms.Key(stack, "Key"),
        log_retention=aws_logs.RetentionDays.SIX_MONTHS,
        tags={"team": "ml"},
        alarm_topic=aws_sns.Topic(stack, "OnCall"),
        dashboard=False,
        owner_tag="cost centre",
    ).grant_claim(role("Launcher")).assert_success()
    return assertions.Template.from_stack(stack).to_json()  # raises on a dependency cycle


def by_construct(own_stack, kind, name):
    """One property of each such resource, in the plain construct and in the strict one."""
    found = of_type(own_stack["Resources"], kind)
    return [
        [each.get(name) for id, each in found.items() if id.startswith(owner)]
        for owner in ("Plain", "Strict")
    ]


def test_only_a_sweep_whose_construct_names_a_tag_is_told_of_one(own_stack):
    plain, strict = by_construct(own_stack, "Lambda::Function", "Environment")
    tags = [
        {each["Variables"].get("ZONAL_RI_OWNER_TAG") for each in functions} for functions in (plain, strict)
    ]
    assert tags == [{None}, {None, "cost centre"}]


def test_it_can_be_in_a_stack_twice_and_adds_no_output(own_stack):
    assert len(of_type(own_stack["Resources"], "Lambda::Function")) == 4
    assert len(of_type(own_stack["Resources"], "DynamoDB::Table")) == 2
    assert "Outputs" not in own_stack


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("IAM::Role", "PermissionsBoundary"),
        ("DynamoDB::Table", "SSESpecification"),
        ("SQS::Queue", "KmsMasterKeyId"),
        ("Logs::LogGroup", "KmsKeyId"),
        ("CloudWatch::Alarm", "AlarmActions"),
        *((kind, "Tags") for kind in ("DynamoDB::Table", "Lambda::Function", "SQS::Queue", "IAM::Role")),
    ],
)
def test_an_option_reaches_every_such_resource_of_its_own_construct_and_no_other(own_stack, kind, name):
    plain, strict = by_construct(own_stack, kind, name)
    assert len(plain) == len(strict) > 0
    assert (any(plain), all(strict)) == (False, True)


def test_retention_and_the_dashboard(own_stack):
    assert by_construct(own_stack, "Logs::LogGroup", "RetentionInDays") == [[30, 30], [180, 180]]
    assert list(map(len, by_construct(own_stack, "CloudWatch::Dashboard", "DashboardBody"))) == [1, 0]


@pytest.mark.parametrize(("role", "policy"), [("Viewer", "PlainReader"), ("Launcher", "StrictScheduler")])
def test_a_grant_is_what_the_managed_policy_allows(own_stack, role, policy):
    assert statements(own_stack["Resources"], role) == statements(own_stack["Resources"], policy)


def test_a_grant_can_be_kept_to_the_ledger(own_stack):
    assert [actions(each) for each in statements(own_stack["Resources"], "Narrow")] == [["dynamodb:Query"]]


def senders(resources):
    """The condition of each statement that lets anyone use a queue."""
    return [
        statement.get("Condition")
        for policy in of_type(resources, "SQS::QueuePolicy").values()
        for statement in policy["PolicyDocument"]["Statement"]
        if statement["Effect"] == "Allow"
    ]


def test_only_our_rule_may_send_to_the_queue_whatever_encrypts_it(own_stack, tmp_path):
    for resources in (own_stack["Resources"], synthesize(tmp_path, kms_key_arn=KEY)):
        rules = [name for name in of_type(resources, "Events::Rule") if "InstanceChanges" in name]
        assert rules
        assert senders(resources) == [
            {"ArnEquals": {"aws:SourceArn": {"Fn::GetAtt": [rule, "Arn"]}}} for rule in rules
        ]


def test_eventbridge_may_use_the_key_for_our_account_only(own_stack):
    (key,) = of_type(own_stack["Resources"], "KMS::Key").values()
    eventbridge = {"Service": "events.amazonaws.com"}
    (statement,) = (each for each in key["KeyPolicy"]["Statement"] if each["Principal"] == eventbridge)
    assert statement["Condition"] == {"StringEquals": {"aws:SourceAccount": {"Ref": "AWS::AccountId"}}}
    assert actions(statement) == ["kms:Decrypt", "kms:GenerateDataKey*"]


def test_everyone_who_must_use_the_key_can(own_stack):
    resources = own_stack["Resources"]
    for user in ("StrictSweepRole", "StrictInstanceChangeRole", "StrictReader", "Launcher"):
        assert any("kms:Decrypt" in actions(statement) for statement in statements(resources, user)), user
    (key,) = of_type(resources, "KMS::Key").values()
    principals = json.dumps([each["Principal"] for each in key["KeyPolicy"]["Statement"]])
    assert ("events.amazonaws.com" in principals, '"logs."' in principals) == (True, True)


def test_a_bad_argument_is_named():
    from aws_cdk import App, Stack

    from zonal_ri_cdk import ZonalRi

    with pytest.raises(InputError, match="max_age_seconds"):
        ZonalRi(Stack(App(), "Platform"), "Slots", max_age_seconds=5)


def test_our_own_stack_takes_the_same_options_as_text(tmp_path):
    options = {"kms_key_arn": KEY, "permissions_boundary_arn": BOUNDARY, "dashboard": "false"}
    resources = synthesize(tmp_path, tags='{"team": "ml"}', **options)
    (table,) = of_type(resources, "DynamoDB::Table").values()
    assert (table["SSESpecification"]["KMSMasterKeyId"], table["Tags"]) == (
        KEY,
        [{"Key": "team", "Value": "ml"}],
    )
    assert {role["PermissionsBoundary"] for role in of_type(resources, "IAM::Role").values()} == {BOUNDARY}
    assert of_type(resources, "CloudWatch::Dashboard") == {}


@pytest.fixture
def built(tmp_path, monkeypatch):
    from zonal_ri_cdk import bundle

    (folder := tmp_path / "built").mkdir()
    (folder / "handler.py").write_text("pass")
    monkeypatch.setattr(bundle, "build", lambda architecture: folder)
    return folder


def tags(count):
    return "tags=" + json.dumps({f"cost-center-{n}": "machine-learning" for n in range(count)})


@pytest.mark.parametrize(("count", "fits_inline"), [(20, True), (50, False)])
def test_a_package_with_many_tags_fits_inline_or_says_how_to_deploy_it(
    cli, tmp_path, built, count, fits_inline
):
    result = cli("package", tmp_path / "out", "-c", tags(count), "-c", f"kms_key_arn={KEY}")
    assert result.status == 0
    assert ((tmp_path / "out/template.json").stat().st_size <= 51_200) == fits_inline
    assert ("--s3-bucket" not in result.err) == fits_inline


def test_the_package_is_the_same_stack_with_no_bootstrap(cli, tmp_path, built):
    written = cli.json("package", tmp_path / "out", "-c", "architecture=x86_64", "-c", "owner_tag=team")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["lambda.zip", "template.json"]

    text = (tmp_path / "out/template.json").read_text()
    assert len(text) < 51_200  # the most that CloudFormation takes without a bucket
    template = json.loads(text)
    assert list(template["Parameters"]) == ["CodeBucket", "CodeKey", "OwnerTag"]
    assert "Rules" not in template
    assert template["Resources"].keys() == synthesize(built).keys()
    sweep = template["Resources"]["Sweep"]["Properties"]
    assert sweep["Code"] == {"S3Bucket": {"Ref": "CodeBucket"}, "S3Key": {"Ref": "CodeKey"}}
    assert sweep["Architectures"] == ["x86_64"]
    assert sweep["Environment"]["Variables"]["ZONAL_RI_OWNER_TAG"] == {"Ref": "OwnerTag"}
    assert template["Parameters"]["OwnerTag"]["Default"] == "team"

    first = (tmp_path / "out/lambda.zip").read_bytes()
    os.utime(built / "handler.py", (0, 1_000_000_000))
    assert cli.json("package", tmp_path / "out") == written
    assert (tmp_path / "out/lambda.zip").read_bytes() == first


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("architecture", "NAME=VALUE"),
        ("arch=arm64", "the options are"),
        ("tags=team", "a JSON object"),
        pytest.param(tags(51), "at most 50", id="too many tags"),
    ],
)
def test_package_names_a_bad_option_and_writes_nothing(cli, tmp_path, option, cause):
    cli("package", tmp_path / "out", "-c", option).refused(cause)
    assert not (tmp_path / "out").exists()


def test_package_asks_for_node(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("package", tmp_path).refused("Node 22")
