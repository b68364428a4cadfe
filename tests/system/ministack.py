"""MiniStack on loopback, with the sandbox as its EC2, since it has no RIs."""

import json
from contextlib import contextmanager

import boto3

from harness.processes.tools import ARCHITECTURE, TOOLS, eventually, free_port, run, serving
from harness.world import G5, ROOT, A
from zonal_ri import Ledger


class MiniStack:
    def __init__(self, url, folder):
        self.url = url
        self._folder = folder
        self._is_bootstrapped = False

    def client(self, service):
        return boto3.client(service, endpoint_url=self.url)

    def cdk(self, *arguments, cwd=ROOT, **variables):
        aimed = {"AWS_ENDPOINT_URL": self.url, "AWS_ENDPOINT_URL_S3": self.url}
        options = ("--no-notices", f"--context=architecture={ARCHITECTURE}")
        return run(
            "cdk", *options, *arguments, cwd=cwd, CDK_HOME=str(self._folder / "home"), **aimed, **variables
        )

    def synthesize(self, folder, *arguments, cwd=ROOT, **variables):
        self.cdk("synth", "--quiet", f"--output={folder}", *arguments, cwd=cwd, **variables)
        for template in folder.glob("*.template.json"):
            without_metric_math(template)
        if not self._is_bootstrapped:
            self.cdk("bootstrap", f"--app={folder}")
            self._is_bootstrapped = True
        return folder

    def deploy(self, assembly):
        """The outputs of its one stack."""
        outputs = self._folder / "outputs.json"
        self.cdk("deploy", "--require-approval=never", f"--outputs-file={outputs}", f"--app={assembly}")
        (stack,) = json.loads(outputs.read_text()).values()
        return stack

    def ledger(self, outputs):
        return Ledger(outputs["TableName"], client=self.client("dynamodb"))

    def sweep(self, outputs):
        return json.load(self.client("lambda").invoke(FunctionName=outputs["SweepFunctionName"])["Payload"])

    def counts_an_instance(self, world, outputs, tags=None):
        """Waits until it has, by the event alone."""
        events = self.client("events")
        for rule in events.list_rules()["Rules"]:
            events.disable_rule(Name=rule["Name"])
        ledger = self.ledger(outputs)
        before = ledger.offerings()[0].used
        event = world.event(world.ec2.launch(G5, A, tags=tags), "running")
        self.client("sqs").send_message(QueueUrl=outputs["QueueUrl"], MessageBody=json.dumps(event))
        return eventually(lambda: ledger.offerings()[0].used == before + 1)


def without_metric_math(template):
    """MiniStack refuses metric math, so here the stale alarm watches its metric without FILL.

    Only cfn-lint and tests/infra/test_stack.py see that alarm as it is really deployed.
    """
    content = json.loads(template.read_text())
    for resource in content["Resources"].values():
        alarm = resource.get("Properties", {})
        if "Metrics" in alarm:
            _expression, sweeps = alarm.pop("Metrics")
            statistic = sweeps["MetricStat"]
            alarm.update(statistic["Metric"], Period=statistic["Period"], Statistic=statistic["Stat"])
    template.write_text(json.dumps(content))


@contextmanager
def ministack(ec2_url, folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
    }
    # The functions inherit these.
    endpoints = {"EC2": ec2_url, "DYNAMODB": url, "SQS": url}
    settings |= {f"AWS_ENDPOINT_URL_{service}": endpoint for service, endpoint in endpoints.items()}
    with serving(port, TOOLS / "ministack/bin/ministack", cwd=folder, **settings):
        yield MiniStack(url, folder)
