"""A cluster in memory and its account, as kubectl and the AWS CLI would export them."""

from datetime import timedelta

from harness import objects
from zonal_ri.accounting.pools import SPOT
from zonal_ri.accounting.times import iso
from zonal_ri.inputs.documents.exports import KINDS

_YEAR = timedelta(days=365)
SLOT_COST = 0.5  # USD an hour


def of_kubectl(cluster, kinds=KINDS):
    return [{"apiVersion": "v1", "kind": "List", "items": cluster.store.list(kind)} for kind in kinds]


def of_ec2(cluster):
    now = cluster.clock()
    instances = [_instance(*each, now) for each in cluster.cloud.instances.items()]
    ris = [_ri(*each, now) for each in enumerate(cluster.cloud.reservations)]
    return [{"Reservations": [{"Instances": instances}]}, {"ReservedInstances": ris}]


def of_the_catalog(cluster):
    catalog = cluster.catalog
    prices = {instance_type: price for (instance_type, *_), price in catalog.on_demand.items()}
    return objects.catalog(prices, zones=sorted({zone for _, zone in catalog.offered}))


def _instance(instance_id, instance, now):
    return {
        "InstanceId": instance_id,
        "InstanceType": instance.instance_type,
        "Placement": {"AvailabilityZone": instance.zone, "Tenancy": "default"},
        "State": {"Name": "running"},
        "LaunchTime": iso(now),
        "UsageOperation": "RunInstances",
        "Tags": [{"Key": key, "Value": value} for key, value in instance.tags.items()],
        **({"InstanceLifecycle": SPOT} if instance.capacity_type == SPOT else {}),
    }


def _ri(number, reservation, now):
    end = reservation.end or now + _YEAR / 2
    return {
        "ReservedInstancesId": f"ri-{number}",
        "InstanceType": reservation.instance_type,
        "InstanceCount": reservation.slots,
        "ProductDescription": "Linux/UNIX",
        "Scope": "Availability Zone",
        "AvailabilityZone": reservation.zone,
        "State": "active",
        "Start": iso(end - _YEAR),
        "End": iso(end),
        "Duration": int(_YEAR.total_seconds()),
        "RecurringCharges": [{"Amount": SLOT_COST, "Frequency": "Hourly"}],
    }
