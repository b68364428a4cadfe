"""Events as SQS delivers them."""

import json

from zonal_ri.handlers import instance_change


def batch(world, *bodies):
    """Returns the positions of the messages that stay on the queue."""
    records = [
        {"messageId": str(n), "body": body if isinstance(body, str) else json.dumps(body)}
        for n, body in enumerate(bodies)
    ]
    response = instance_change.handle({"Records": records}, world.pipeline.runtime)
    return [int(failure["itemIdentifier"]) for failure in response["batchItemFailures"]]
