"""Who the caller is, which accounts its Organization has, and the way into each."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

from zonal_ri import aws
from zonal_ri.errors import AccessDeniedError, AwsError, ConfigurationError, InputError
from zonal_ri.inventory import commitment_records as records

DEFAULT_ROLE = "zonal-ri-read"
_ROLE_NAME = re.compile(r"([\w+=,.@-]+/)*[\w+=,.@-]{1,64}", re.ASCII)  # after its path, if it has one
_FIRST_REGION = "us-east-1"
_STS_REFUSALS = ("AccessDenied", "RegionDisabledException")

# Makes a client of the named service, for one account.
Clients = Callable[[str], Any]


@dataclass(frozen=True)
class Siblings:
    """The other accounts of the caller's Organization, as far as the caller's own rights show them."""

    ids: tuple[str, ...] = ()
    complete: bool = True
    failure: str | None = None


@dataclass(frozen=True)
class Member:
    id: str
    name: str | None = None
    active: bool = True

    def __str__(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id


class Access:
    """Threads may share one. All its clients come from one session, which loads each service's model once."""

    def __init__(self, region: str | None, role: str | None = None) -> None:
        self.role = DEFAULT_ROLE if role is None else role.strip()
        if not _ROLE_NAME.fullmatch(self.role):
            raise InputError(
                f"--role {role!r:.100}: give the role's name, such as {DEFAULT_ROLE}, not an ARN"
            )
        with aws.calling("sts:GetCallerIdentity"):
            self._session = aws.new_session()
            # STS has a global endpoint to fall back on, so it takes EC2 to notice that no Region is set.
            self.region: str = aws.client(
                "ec2", aws.PATIENT, region=region, session=self._session
            ).meta.region_name
            sts = aws.client("sts", aws.PATIENT, region=self.region, session=self._session)
            identity = sts.get_caller_identity()
        self.account: str = identity["Account"]
        self._partition = identity["Arn"].split(":")[1]
        self._lock = Lock()
        self._sts = self._client("sts")

    def enter(self, account: str) -> Clients:
        """The caller's own account needs no role, and a StackSet puts none in the management account."""
        if account == self.account:
            return self._client
        arn = f"arn:{self._partition}:iam::{account}:role/{self.role}"
        try:
            keys = self._assume(arn)
        except AccessDeniedError as error:
            raise AccessDeniedError(
                f"cannot assume {arn}: the role is missing or does not trust the caller, "
                "or the caller needs sts:AssumeRole"
            ) from error
        return partial(
            self._client,
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys["SessionToken"],
        )

    def members(self) -> list[Member]:
        """A member account may not list the others, so it asks the management account, through the role."""
        organizations = self._client("organizations")
        try:
            return _listed(organizations)
        except AccessDeniedError:
            pass
        try:
            with aws.calling("organizations:DescribeOrganization"):
                management = organizations.describe_organization()["Organization"]["MasterAccountId"]
            return _listed(self.enter(management)("organizations"))
        except AccessDeniedError as error:
            raise AccessDeniedError(
                "the accounts cannot be listed: organizations:ListAccounts needs the management account or a "
                f"delegated administrator. Run there, or create role {self.role} in the management account "
                f"({error})"
            ) from error

    def siblings(self) -> Siblings:
        """It assumes no role. Only the management account can list the others by itself."""
        organizations = self._client("organizations")
        try:
            with aws.calling("organizations:DescribeOrganization"):
                try:
                    management = organizations.describe_organization()["Organization"]["MasterAccountId"]
                except organizations.exceptions.AWSOrganizationsNotInUseException:
                    return Siblings()
            if management != self.account:
                return Siblings((management,), complete=False)
            others = [member for member in _listed(organizations) if member.id != self.account]
        except AwsError as error:
            return Siblings(complete=False, failure=str(error))
        return Siblings(tuple(member.id for member in others if member.active))

    def _assume(self, arn: str) -> Any:
        """A Region's STS refuses an account that has not enabled it, but the first Region's refuses none."""
        try:
            return _keys(self._sts, arn)
        except AwsError as error:
            code, _ = aws.answer_behind(error)
            if code in _STS_REFUSALS and self._partition == "aws" and self.region != _FIRST_REGION:
                with self._lock:
                    sts = aws.client("sts", aws.PATIENT, region=_FIRST_REGION, session=self._session)
                with suppress(AwsError):
                    return _keys(sts, arn)
            raise

    def _client(self, service: str, **keys: str) -> Any:
        with self._lock:  # a session is not thread-safe, though its clients are
            return aws.client(service, aws.PERSISTENT, region=self.region, session=self._session, **keys)


def _keys(sts: Any, arn: str) -> Any:
    with aws.calling("sts:AssumeRole"):
        return sts.assume_role(RoleArn=arn, RoleSessionName="zonal-ri")["Credentials"]


def _listed(organizations: Any) -> list[Member]:
    with aws.calling("organizations:ListAccounts"):
        try:
            listing = organizations.get_paginator("list_accounts").paginate().build_full_result()
        except organizations.exceptions.AWSOrganizationsNotInUseException as error:
            raise ConfigurationError(
                "this account is in no Organization: leave out --organization and --role"
            ) from error
    try:
        active = set(records.active_accounts(listing))
    except InputError as error:
        raise AwsError(f"organizations:ListAccounts: the reply cannot be read: {error}") from error
    names = {account["Id"]: account.get("Name") for account in listing[records.ACCOUNTS]}
    return [Member(account, names[account], account in active) for account in sorted(names)]
