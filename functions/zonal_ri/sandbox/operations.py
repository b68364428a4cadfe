"""What CloudFormation, CloudTrail, IAM and EKS answer about an install, as far as `doctor` asks."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from hashlib import sha256
from typing import Any
from urllib.parse import unquote
from xml.sax.saxutils import escape

from botocore import xform_name
from botocore.exceptions import ClientError
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.utils import get_service_model
from werkzeug import Request, Response

from zonal_ri.sandbox.ec2 import ACCOUNT, REGION, Record
from zonal_ri.sandbox.ec2_wire import xml_content
from zonal_ri.sandbox.refusals import refusal

STACK = "ZonalRi"
_MOST_DESCRIBED = 100
_ASSOCIATIONS = "pod-identity-associations"


@dataclass
class Trail:
    logging: bool = True
    selectors: Record = field(
        default_factory=lambda: {
            "EventSelectors": [{"ReadWriteType": "All", "IncludeManagementEvents": True}]
        }
    )


@dataclass
class Role:
    """IAM's evaluation in small: patterns of actions, whatever the resource."""

    allowed: list[str]
    denied_by_organization: list[str] = field(default_factory=list)


class Operations:
    """It starts with one trail, and with no stack and no role."""

    def __init__(self) -> None:
        self.resources: dict[str, str] = {}  # the stack's physical ids, by logical id
        self.trails = {"management-events": Trail()}
        self.roles: dict[str, Role] = {}  # by ARN
        self.pod_identities: dict[tuple[str, str, str], str] = {}  # by cluster, namespace and account

    def add_to_stack(self, path: str, physical_id: str) -> None:
        """CDK makes a logical id from a construct's path and a hash of it."""
        self.resources[path + sha256(path.encode()).hexdigest()[:8].upper()] = physical_id

    def call(self, action: str, params: Record) -> Record:
        """`action` is boto3's name for it, such as describe_trails."""
        answer: Callable[[Record], Record] | None = getattr(self, f"_do_{action}", None)
        if answer is None:
            raise refusal("InvalidAction", f"the sandbox does not answer {action}")
        return answer(params)

    def _do_describe_stack_resources(self, params: Record) -> Record:
        if (
            params.get("StackName") != STACK
            and params.get("PhysicalResourceId") not in self.resources.values()
        ):
            raise refusal("ValidationError", f"Stack for {params.get('PhysicalResourceId')} does not exist")
        return {"StackResources": self._listed()[:_MOST_DESCRIBED]}

    def _do_list_stack_resources(self, params: Record) -> Record:
        return {"StackResourceSummaries": self._listed()}

    def _listed(self) -> list[Record]:
        return [
            {"StackName": STACK, "LogicalResourceId": logical, "PhysicalResourceId": physical}
            for logical, physical in sorted(self.resources.items())
        ]

    def _do_describe_trails(self, params: Record) -> Record:
        arn = f"arn:aws:cloudtrail:{REGION}:{ACCOUNT}:trail"
        return {"trailList": [{"Name": name, "TrailARN": f"{arn}/{name}"} for name in self.trails]}

    def _do_get_trail_status(self, params: Record) -> Record:
        return {"IsLogging": self._trail(params["Name"]).logging}

    def _do_get_event_selectors(self, params: Record) -> Record:
        return self._trail(params["TrailName"]).selectors

    def _trail(self, name_or_arn: str) -> Trail:
        if trail := self.trails.get(name_or_arn.rpartition("/")[2]):
            return trail
        raise refusal("TrailNotFoundException", f"Unknown trail: {name_or_arn}")

    def _do_simulate_principal_policy(self, params: Record) -> Record:
        if not (role := self.roles.get(params["PolicySourceArn"])):
            raise refusal("NoSuchEntity", f"The role {params['PolicySourceArn']} cannot be found.")
        results = []
        for action in params["ActionNames"]:
            permitted = not any(fnmatch(action, pattern) for pattern in role.denied_by_organization)
            allowed = permitted and any(fnmatch(action, pattern) for pattern in role.allowed)
            results.append(
                {
                    "EvalActionName": action,
                    "EvalDecision": "allowed" if allowed else "implicitDeny",
                    "OrganizationsDecisionDetail": {"AllowedByOrganizations": permitted},
                }
            )
        return {"EvaluationResults": results}

    def _do_list_pod_identity_associations(self, params: Record) -> Record:
        wanted = (params["clusterName"], params.get("namespace"), params.get("serviceAccount"))
        found = (number for number, key in enumerate(self.pod_identities) if key == wanted)
        return {"associations": [{"associationId": f"a-{number}"} for number in found]}

    def _do_describe_pod_identity_association(self, params: Record) -> Record:
        roles = {f"a-{number}": role for number, role in enumerate(self.pod_identities.values())}
        if params["associationId"] not in roles:
            raise refusal("ResourceNotFoundException", "No such association.")
        return {"association": {"roleArn": roles[params["associationId"]]}}


def serves(service: str, path: str) -> bool:
    return service in ("cloudformation", "cloudtrail", "iam") or (service == "eks" and _ASSOCIATIONS in path)


def answer(operations: Operations, service: str, request: Request) -> Response:
    if service in ("cloudformation", "iam"):
        return _answer_form(operations, service, request)
    if service == "eks":
        _, _, cluster, _, *association = map(unquote, request.path.split("/"))
        action = "describe_pod_identity_association" if association else "list_pod_identity_associations"
        params = {"clusterName": cluster, "associationId": "".join(association), **request.args.to_dict()}
    else:
        action = xform_name(request.headers["X-Amz-Target"].rpartition(".")[2])
        params = json.loads(request.data or "{}")
    try:
        return Response(json.dumps(operations.call(action, params)), mimetype="application/json")
    except ClientError as error:
        details = error.response["Error"]
        fault = {"__type": details["Code"], "message": details["Message"]}
        return Response(json.dumps(fault), 400, mimetype="application/json")


def _answer_form(operations: Operations, service: str, request: Request) -> Response:
    action = request.values["Action"]
    operation = get_service_model(service).operation_model(action)
    parser: Any = PROTOCOL_PARSERS["query"]
    try:
        result = operations.call(xform_name(action), parser(operation).parse({"values": request.values}))
    except ClientError as error:
        details = error.response["Error"]
        fault = f"<Code>{details['Code']}</Code><Message>{escape(details['Message'])}</Message>"
        return Response(f"<ErrorResponse><Error>{fault}</Error></ErrorResponse>", 400, mimetype="text/xml")
    content = xml_content(operation.output_shape, result)
    body = f"<{action}Response><{action}Result>{content}</{action}Result></{action}Response>"
    return Response(body, mimetype="text/xml")
