"""Each way to deploy, on MiniStack: a clone, a user's own CDK app, the package, and an upgrade."""

import json
import os
import re
import shutil
import sys

import pytest

from harness.processes.tools import ARCHITECTURE, TOOLS, eventually, run
from harness.world import G5, POOL, ROOT, A
from tests.released import released_tree
from tests.system.ministack import ministack, without_metric_math

pytestmark = pytest.mark.system
UV = (sys.executable, "-m", "uv", "--quiet")


@pytest.fixture
def aws(world, tmp_path):
    world.ec2.buy(G5, A, 4)
    with ministack(world.sandbox.url, tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The programs of an environment that has the wheel and its `cdk` extra, and no checkout."""
    folder = tmp_path_factory.mktemp("installed")
    run(*UV, "build", "--wheel", f"--out-dir={folder}")
    run(*UV, "venv", f"--python={sys.executable}", folder / "venv")
    wheel = f"zonal-ri[cdk] @ {next(folder.glob('*.whl')).as_uri()}"
    pins = f"--constraint={ROOT}/requirements/cdk.txt"
    run(*UV, "pip", "install", f"--python={folder}/venv", pins, wheel, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture
def as_a_user(installed):
    return {"PYTHONPATH": "", "XDG_CACHE_HOME": str(installed.parent / "cache")}


def test_two_stacks_deploy_work_and_leave_nothing(aws, world, tmp_path):
    def inventory():
        return [
            aws.client("dynamodb").list_tables()["TableNames"],
            aws.client("sqs").list_queues().get("QueueUrls", []),
            aws.client("lambda").list_functions()["Functions"],
            aws.client("events").list_rules()["Rules"],
            aws.client("cloudwatch").describe_alarms()["MetricAlarms"],
            [role["RoleName"] for role in aws.client("iam").list_roles()["Roles"]],
        ]

    assemblies = [
        aws.synthesize(tmp_path / name, f"--context=stack_name={name}") for name in ("Other", "ZonalRi")
    ]
    before = inventory()
    _, outputs = map(aws.deploy, assemblies)
    assert len(aws.client("cloudwatch").describe_alarms()["MetricAlarms"]) == 2 * 10
    assert aws.sweep(outputs).get("available") == 4
    assert aws.counts_an_instance(world, outputs)

    for assembly in assemblies:
        aws.cdk("destroy", "--force", f"--app={assembly}")
    assert inventory() == before


def test_the_example_app_counts_an_instance_from_a_wheel(aws, world, tmp_path, installed, as_a_user):
    (project := tmp_path / "project").mkdir()
    example = (ROOT / "examples/cdk_app.py").read_text()
    (project / "app.py").write_text(example.replace('"arm64"', repr(ARCHITECTURE)))
    app = f"--app={installed}/python app.py"
    outputs = aws.deploy(aws.synthesize(tmp_path / "assembly", app, cwd=project, **as_a_user))

    (sweep,) = (
        each for each in aws.client("lambda").list_functions()["Functions"] if "sweep" in each["Handler"]
    )
    (queue,) = (url for url in aws.client("sqs").list_queues()["QueueUrls"] if "Events" in url)
    outputs |= {"SweepFunctionName": sweep["FunctionName"], "QueueUrl": queue}
    assert aws.sweep(outputs).get("available") == 4
    assert aws.counts_an_instance(world, outputs)


def test_the_package_counts_an_instance_with_no_bootstrap(aws, world, tmp_path, installed, as_a_user):
    package = ("package", "out", f"--context=architecture={ARCHITECTURE}")
    run(installed / "zonal-ri", *package, cwd=tmp_path, **as_a_user)
    template = tmp_path / "out/template.json"
    assert run(TOOLS / "sam/bin/cfn-lint", "--ignore-checks=W3005", f"--template={template}") == ""

    without_metric_math(template)
    aws.client("s3").create_bucket(Bucket="code")
    aws.client("s3").put_object(Bucket="code", Key="v1.zip", Body=(tmp_path / "out/lambda.zip").read_bytes())
    stacks = aws.client("cloudformation")
    place = {"CodeBucket": "code", "CodeKey": "v1.zip"}
    stacks.create_stack(
        StackName="ZonalRi",
        TemplateBody=template.read_text(),
        Capabilities=["CAPABILITY_IAM"],
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in place.items()],
    )
    listed = eventually(lambda: stacks.describe_stacks(StackName="ZonalRi")["Stacks"][0].get("Outputs"))
    outputs = {each["OutputKey"]: each["OutputValue"] for each in listed}
    assert aws.sweep(outputs).get("available") == 4
    assert aws.counts_an_instance(world, outputs)


def sweeps_code(aws, outputs):
    function = aws.client("lambda").get_function(FunctionName=outputs["SweepFunctionName"])
    return function["Configuration"]["CodeSha256"]


def test_an_upgrade_from_the_release_keeps_the_ledger_and_its_claims(aws, world, tmp_path):
    release = released_tree()
    path = os.pathsep.join([str(release / "functions"), str(release / "infra/cdk"), str(release)])
    app = f"--app={sys.executable} -m infra.app"
    before = aws.deploy(aws.synthesize(tmp_path / "released", app, cwd=release, PYTHONPATH=path))
    assert aws.sweep(before).get("available") == 4
    gang = aws.ledger(before).claim(POOL, "train", count=2)
    code = sweeps_code(aws, before)

    after = aws.deploy(aws.synthesize(tmp_path / "current"))
    assert after == before
    assert sweeps_code(aws, after) != code
    ledger = aws.ledger(after)
    assert ledger.snapshot().claims == (gang,)
    assert aws.counts_an_instance(world, after, gang.tags)
    eventually(lambda: ledger.offerings()[0].claimed == 1)


def test_the_terraform_module_passes_the_package_to_the_stack(tmp_path):
    """CI has no AWS provider, so each resource becomes a `terraform_data` with the same arguments."""
    run("tofu", "fmt", "-check", "-diff", ROOT / "infra/terraform")
    module = shutil.copytree(ROOT / "infra/terraform", tmp_path / "module")
    (module / "outputs.tf").write_text('output "stack" { value = terraform_data.this.input }')
    text = (module / "main.tf").read_text()
    text = re.sub(r"^data .*", "", text, flags=re.MULTILINE)
    text = text.replace("data.aws_region.current.id", '"us-east-1"')
    text = text.replace("data.aws_partition.current.dns_suffix", '"amazonaws.com"')
    text = re.sub(r"^terraform \{.*?^\}|  lifecycle \{.*?^  \}", "", text, flags=re.DOTALL | re.MULTILINE)
    resource = r'^resource "\w+" ("\w+") (\{.*?^\})'
    text = re.sub(
        resource, r'resource "terraform_data" \1 {\ninput = \2\n}', text, flags=re.DOTALL | re.MULTILINE
    )
    (module / "main.tf").write_text(re.sub(r"aws_s3_object\.(\w+)\.", r"terraform_data.\1.input.", text))
    run("tofu", "init", cwd=module)

    def applied(word, *variables):
        (module / "lambda.zip").write_text(word)
        (module / "template.json").write_text(json.dumps({"Parameters": {"OwnerTag": {"Default": word}}}))
        run("tofu", "apply", "-auto-approve", "-var=package=.", "-var=bucket=code", *variables, cwd=module)
        return json.loads(run("tofu", "output", "-json", "stack", cwd=module))

    first, second = applied("one"), applied("two", "-var=owner_tag=team")
    assert first["parameters"]["CodeBucket"] == "code"
    assert first["template_url"].startswith("https://s3.us-east-1.amazonaws.com/code/zonal-ri/ZonalRi/")
    assert first["template_url"] != second["template_url"]
    assert first["parameters"].keys() == {"CodeBucket", "CodeKey", "OwnerTag"}
    assert (first["parameters"]["OwnerTag"], second["parameters"]["OwnerTag"]) == ("one", "team")
    assert first["parameters"]["CodeKey"] != second["parameters"]["CodeKey"]
