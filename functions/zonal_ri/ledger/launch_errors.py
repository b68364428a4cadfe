"""Whether an error leaves it open that an instance was launched."""

import subprocess

from botocore import exceptions as boto

_UNANSWERED = (
    TimeoutError,
    ConnectionResetError,
    ConnectionAbortedError,
    subprocess.TimeoutExpired,
    boto.HTTPClientError,
    boto.ConnectionError,  # boto3 raises its last attempt's error, and an earlier one may have got through
    boto.WaiterError,  # the caller was waiting for the instance that it had launched
)
_REFUSALS = {"InsufficientInstanceCapacity", "RequestLimitExceeded"}


def may_have_launched(error: BaseException) -> bool:
    """It looks at the causes too, since a caller's own error often wraps boto3's."""
    waiting, seen = [error], set()
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, _UNANSWERED) or (isinstance(each, boto.ClientError) and _is_no_refusal(each)):
            return True
        waiting += filter(None, (each.__cause__, each.__context__))
        if isinstance(each, BaseExceptionGroup):
            waiting += each.exceptions
    return False


def _is_no_refusal(error: boto.ClientError) -> bool:
    code = error.response.get("Error", {}).get("Code")
    if code in _REFUSALS:
        return False
    reply = error.response.get("ResponseMetadata", {})
    after_an_earlier_attempt = code == "IdempotentParameterMismatch" or bool(reply.get("RetryAttempts"))
    return after_an_earlier_attempt or reply.get("HTTPStatusCode", 0) >= 500
