"""AWS clients, and their failures in words that a user can act on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from botocore import exceptions as boto

from zonal_ri.errors import AccessDeniedError, AwsError, ConfigurationError, UnavailableError


class Patience(NamedTuple):
    connect_seconds: float
    read_seconds: float
    attempts: int


# A scheduler would sooner launch without us than wait.
IMPATIENT = Patience(1, 2, attempts=2)
PATIENT = Patience(3, 15, attempts=3)
# For the many calls that read an Organization, where one throttled call would make the whole bill unknown.
PERSISTENT = Patience(3, 15, attempts=6)

_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_BAD_CREDENTIALS = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "UnrecognizedClientException",
}
_THROTTLED = {
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}


def new_session() -> Any:
    """boto3 takes longer to import than most commands take to read their files, so it waits until here."""
    import boto3

    return boto3.Session()


def client(
    service: str, patience: Patience, *, region: str | None = None, session: Any = None, **keys: str
) -> Any:
    """A client on a session of its own, because boto3's default session is not thread-safe.

    `keys` are credentials to use in place of the session's, under boto3's names for them.
    """
    from botocore.config import Config

    config = Config(
        connect_timeout=patience.connect_seconds,
        read_timeout=patience.read_seconds,
        retries={"mode": "standard", "total_max_attempts": patience.attempts},
    )
    with calling(service):
        try:
            session = session or new_session()
            made = session.client(service, region_name=region, config=config, **keys)
        except ValueError as error:  # how botocore reports a malformed endpoint or Region
            raise ConfigurationError(f"bad AWS setting: {error}") from error
    made.meta.events.register("before-parse.dynamodb.Query", _pass_items_through)
    return made


def _pass_items_through(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """botocore would copy each attribute, which is most of a read's CPU. Binary ones stay in base64."""
    if response_dict["status_code"] == HTTPStatus.OK:
        with suppress(ValueError, KeyError):  # botocore judges an answer that is not a page
            page = json.loads(response_dict["body"])
            customized_response_dict["Items"] = page.pop("Items")
            response_dict["body"] = json.dumps(page).encode()


@contextmanager
def calling(action: str, table: str | None = None) -> Iterator[None]:
    """Turn botocore's errors into ours. `action` is the IAM name of the call."""
    try:
        yield
    except boto.NoRegionError as error:
        raise ConfigurationError("no AWS Region: set AWS_DEFAULT_REGION, or one in your profile") from error
    except boto.NoCredentialsError as error:
        raise ConfigurationError(
            "no AWS credentials: set AWS_PROFILE, or the access key variables"
        ) from error
    except (boto.ProfileNotFound, boto.PartialCredentialsError, boto.ConfigParseError) as error:
        raise ConfigurationError(f"bad AWS setting: {error}") from error
    except (boto.ConnectionError, boto.HTTPClientError) as error:
        raise UnavailableError(f"{action}: {error}") from error
    except boto.BotoCoreError as error:
        raise AwsError(f"{action}: {' '.join(str(error).split())}") from error
    except boto.ClientError as error:
        raise _refusal(error, action, table) from error


def answer_behind(error: Exception) -> tuple[str, str]:
    """AWS's own code and message, for an error that `calling` raised. Both are empty if it gave none."""
    cause = error.__cause__
    details = cause.response.get("Error", {}) if isinstance(cause, boto.ClientError) else {}
    return details.get("Code") or "", details.get("Message") or ""


def _refusal(error: boto.ClientError, action: str, table: str | None) -> AwsError:
    details = error.response.get("Error", {})
    code, message = details.get("Code"), details.get("Message")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code in _DENIED:
        where = f" on table {table}" if table else ""
        return AccessDeniedError(f"access denied: the caller needs {action}{where}")
    if code in _BAD_CREDENTIALS:
        return ConfigurationError(f"AWS rejected the credentials ({code}): sign in again")
    if code == "ResourceNotFoundException" and table:
        return ConfigurationError(f"table {table} does not exist in this account and Region")
    kind = UnavailableError if code in _THROTTLED or status >= 500 else AwsError
    return kind(f"{action}: {code}: {message}")
