"""The caller's credentials and IAM rights, and the rights of sync's role."""

from collections.abc import Callable
from functools import partial
from typing import Any

from zonal_ri import aws
from zonal_ri.catalog.download import pricing_region
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Findings, counted, failed, ok, some, unknown, warning
from zonal_ri.doctor.install import Install
from zonal_ri.doctor.readings import NotReadError
from zonal_ri.errors import AccessDeniedError, AwsError, ConfigurationError
from zonal_ri.ledger import items

# The reader policy's actions, each with the smallest request that uses it. A test compares the two.
PROBES: dict[str, dict[str, Any]] = {
    "ec2:DescribeAvailabilityZones": {},
    "ec2:DescribeCapacityReservations": {"MaxResults": 5},
    "ec2:DescribeInstanceTypeOfferings": {"MaxResults": 5},
    "ec2:DescribeInstanceTypes": {"MaxResults": 5},
    "ec2:DescribeInstances": {"MaxResults": 5},
    "ec2:DescribeReservedInstances": {},
    "ec2:DescribeReservedInstancesModifications": {},
    "ec2:DescribeSpotPriceHistory": {"MaxResults": 5},
    "organizations:DescribeOrganization": {},
    "savingsplans:DescribeSavingsPlans": {"maxResults": 1},
}
PRICES = "pricing:GetProducts"
# These two need a plan or the management account, so the check of the commitments tries them.
LEFT_TO_COMMITMENTS = ("organizations:ListAccounts", "savingsplans:DescribeSavingsPlanRates")
_QUERY = "dynamodb:Query"
_CLAIM = "dynamodb:UpdateItem"

_IRSA = "eks.amazonaws.com/role-arn"
_ALL_NAMED = 20


def credentials(view: AwsView) -> Findings:
    try:
        caller = view.caller()
    except NotReadError as unread:
        if not isinstance(unread.error, ConfigurationError):
            raise
        fix = "Set up a profile and a Region with which `aws sts get-caller-identity` works"
        yield failed(f"AWS cannot be used: {unread.cause}", fix, cause=unread.cause)
    else:
        yield ok(f"Signed in as {caller.arn}, in {caller.region}")


def rights(view: AwsView) -> Findings:
    probes: dict[str, Callable[[], object]] = {action: partial(_probe, view, action) for action in PROBES}
    if pricing_region(view.reading("the Region", lambda: view.region)()):
        probes[PRICES] = partial(_probe_prices, view)
    if view.given_table:
        probes[_QUERY] = partial(_probe_table, view)
    readings = {action: view.reading(action, probe) for action, probe in probes.items()}
    for reading in readings.values():
        reading.start()

    errors = {}
    for action, reading in readings.items():
        try:
            reading()
        except NotReadError as unread:
            errors[action] = unread
    denied = [action for action, unread in errors.items() if isinstance(unread.error, AccessDeniedError)]
    untried = [action for action in errors if action not in denied]
    if allowed := len(probes) - len(errors):
        yield ok(f"AWS allowed the caller {allowed} of the {counted(len(probes), 'read')} that were tried")
    if denied:
        yield failed(
            f"AWS denied the caller {some(denied, most=_ALL_NAMED)}",
            "Attach the stack's ReaderPolicyArn. If it is attached, look for a service control policy or a "
            "permissions boundary",
        )
    if untried:
        first = errors[untried[0]]
        yield unknown(f"Could not try {some(untried, most=2)}: {first.cause}", first.fix, cause=first.cause)


def _probe(view: AwsView, action: str) -> None:
    try:
        view.call(action, **PROBES[action])
    except AwsError as error:
        if aws.answer_behind(error)[0] != "AWSOrganizationsNotInUseException":
            raise


def _probe_prices(view: AwsView) -> None:
    with aws.calling(PRICES):
        view.client("pricing", pricing_region(view.region)).get_products(
            ServiceCode="AmazonEC2", MaxResults=1
        )


def _probe_table(view: AwsView) -> None:
    next(view.table().query(items.MARKS), None)


def sync_role(view: AwsView, cluster: ClusterView) -> Findings:
    """By IAM's policy simulator, since the caller is seldom sync, and trying a claim would be a write."""
    install = cluster.installed()
    role = view.reading("the role of sync's service account", partial(_role_of, view, cluster, install))()
    account = install.sync.service_account
    if role is None:
        yield warning(
            f"Service account {account} has no {_IRSA} annotation and no Pod Identity association",
            "Unless its pods get credentials in another way, give it a role, as docs/karpenter.md shows",
        )
        return
    results = view.reading(f"the rights of {role}", partial(_simulate, view, role, install))()
    refused = [result for result in results if result["EvalDecision"] != "allowed"]
    allowed = len(results) - len(refused)
    yield ok(f"{account} acts as {role}. IAM's simulator allows it {allowed} of {len(results)} actions")
    # The simulator lacks most of a real request's context, so its verdict on such a policy may be wrong.
    by_organization = [
        result["EvalActionName"]
        for result in refused
        if not result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations", True)
    ]
    if denied := [
        each["EvalActionName"] for each in refused if each["EvalActionName"] not in by_organization
    ]:
        yield failed(
            f"It is denied {some(denied, most=_ALL_NAMED)}",
            "Attach the stack's ReaderPolicyArn and SchedulerPolicyArn to that role",
        )
    if by_organization:
        yield warning(
            f"A service control policy may deny it {some(by_organization)}",
            f"Look for `access denied` in {install.sync.logs}, and exempt the role if it is there",
        )


def _role_of(view: AwsView, cluster: ClusterView, install: Install) -> str | None:
    """IRSA comes before Pod Identity in the SDK's search for credentials."""
    namespace, name = install.sync.service_account
    account = cluster.kube().get("ServiceAccount", name, namespace) or {"metadata": {}}
    if role := (account["metadata"].get("annotations") or {}).get(_IRSA):
        return str(role)
    eks = {"clusterName": install.cluster or cluster.given_name}
    if not eks["clusterName"]:
        raise NotReadError("sync's role", "the cluster's name is not known", "Pass --cluster")
    listed = view.call("eks:ListPodIdentityAssociations", **eks, namespace=namespace, serviceAccount=name)
    for each in listed["associations"]:
        found = view.call("eks:DescribePodIdentityAssociation", **eks, associationId=each["associationId"])
        return str(found["association"].get("targetRoleArn") or found["association"]["roleArn"])
    return None


def _simulate(view: AwsView, role: str, install: Install) -> list[Any]:
    caller = view.caller()
    region = install.region or caller.region
    table = install.table or view.table_name
    if not table.startswith("arn:"):
        table = f"arn:{caller.partition}:dynamodb:{region}:{caller.account}:table/{table}"
    context = [
        {"ContextKeyName": "aws:RequestedRegion", "ContextKeyValues": [region], "ContextKeyType": "string"},
        {
            "ContextKeyName": "dynamodb:LeadingKeys",
            "ContextKeyValues": [items.PUBLIC],
            "ContextKeyType": "stringList",
        },
    ]
    actions_by_resource = {
        table: [_QUERY] if install.dry_run else [_QUERY, _CLAIM],
        "*": [*PROBES, *LEFT_TO_COMMITMENTS, *([PRICES] if pricing_region(region) else [])],
    }
    return [
        result
        for resource, actions in actions_by_resource.items()
        for result in view.call(
            "iam:SimulatePrincipalPolicy",
            PolicySourceArn=role,
            ActionNames=actions,
            ResourceArns=[resource],
            ContextEntries=context,
        )["EvaluationResults"]
    ]
