"""Launch into a free RI slot if there is one, and otherwise as usual."""

import logging
from collections.abc import Collection
from typing import Any

from zonal_ri import Ledger, ZonalRiError

log = logging.getLogger(__name__)


def launch(ledger: Ledger, ec2: Any, name: str, types: Collection[str], **usual: Any) -> str:
    """`usual` is the RunInstances request that you would make anyway, for a Linux image."""
    try:
        for offering in ledger.offerings():
            fits = (offering.platform, offering.tenancy) == ("Linux/UNIX", "default")
            if not (offering.available and fits and offering.instance_type in types):
                continue
            with ledger.claiming(offering.pool_id, claim_id=name) as claim:
                if claim is None:  # another scheduler was quicker
                    continue
                tags = [{"Key": key, "Value": value} for key, value in claim.tags.items()]
                into_slot = {
                    "InstanceType": offering.instance_type,
                    "Placement": {"AvailabilityZone": offering.zone},
                    "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
                }
                return _run(ec2, usual | into_slot)
    except (ZonalRiError, ec2.exceptions.ClientError) as error:
        log.warning("launching without an RI: %s", error)
    return _run(ec2, usual)


def _run(ec2: Any, request: dict[str, Any]) -> str:
    return str(ec2.run_instances(MinCount=1, MaxCount=1, **request)["Instances"][0]["InstanceId"])
