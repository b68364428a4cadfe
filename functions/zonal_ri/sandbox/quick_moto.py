"""Changes to moto that more than halve a sweep's time. None changes an answer."""

import json
from base64 import b64encode
from typing import Any

from moto import backends
from moto.core.responses import ActionResult
from moto.dynamodb import responses
from moto.dynamodb.parsing import validators

_WITH_ITEMS = {"GetItem", "Query", "Scan", "UpdateItem"}
_MODULES = tuple(backends.list_of_moto_modules())


def install() -> None:
    responses.DynamoResult.execute_result = _execute_result  # type: ignore[method-assign]
    # It copies each expression's tree before it edits it, though it parsed that tree for this call alone.
    validators.deepcopy = lambda tree: tree  # type: ignore
    # It lists its own folders for each request.
    backends.list_of_moto_modules = lambda: _MODULES


def _execute_result(self: ActionResult, context: Any) -> Any:
    """Items are in the wire's form already, so the service's model need not be walked for each attribute."""
    if context.operation_model.name not in _WITH_ITEMS:
        return ActionResult.execute_result(self, context)
    result: Any = self.result
    members = {name: member for name, member in result.items() if member is not None}
    body = json.dumps(members, default=lambda binary: b64encode(binary).decode())
    return 200, {"Content-Type": "application/x-amz-json-1.0"}, body
