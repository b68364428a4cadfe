"""Changes to moto that more than halve a sweep's time. None changes what is written or refused."""

import json
from base64 import b64encode
from functools import cache, lru_cache
from typing import Any

from moto.core.responses import ActionResult
from moto.dynamodb import responses
from moto.dynamodb.parsing import ast_nodes, validators

_WITH_ITEMS = {"GetItem", "Query", "Scan", "UpdateItem"}


@cache  # so that it runs once, however many sandboxes a process makes
def install() -> None:
    responses.DynamoResult.execute_result = _execute_result  # type: ignore[method-assign]
    # It copies each expression's tree before it edits it, though it parsed that tree for this call alone.
    validators.deepcopy = lambda tree: tree  # type: ignore
    # It repeats these two checks at every node of the tree, though the root's covers the rest.
    counts, paths = validators.ActionCountValidator, validators.OverlappingPathsValidator
    counts.traverse, paths.traverse = counts.verify_action_counts, paths.check_for_overlapping_paths
    # It asks at every node which kinds of node a check is for, and works that out again each time.
    check = ast_nodes.DepthFirstTraverser  # type: ignore[attr-defined]
    check.nodes_to_be_processed = lru_cache(1)(check.nodes_to_be_processed)


def _execute_result(self: ActionResult, context: Any) -> Any:
    """Items are in the wire's form already, so the service's model need not be walked for each attribute."""
    if context.operation_model.name not in _WITH_ITEMS:
        return ActionResult.execute_result(self, context)
    result: Any = self.result
    members = {name: member for name, member in result.items() if member is not None}
    body = json.dumps(members, default=lambda binary: b64encode(binary).decode())
    return 200, {"Content-Type": "application/x-amz-json-1.0"}, body
