"""The EC2 actions that the sandbox answers, with boto3's parameters and results."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import count
from operator import itemgetter

from zonal_ri.sandbox import network
from zonal_ri.sandbox.catalog import Stock
from zonal_ri.sandbox.ec2 import Ec2Model, Record
from zonal_ri.sandbox.filters import Readers, as_tags, filtered, tags_of
from zonal_ri.sandbox.fleet import create_fleet
from zonal_ri.sandbox.launcher import Launcher
from zonal_ri.sandbox.refusals import refusal

_INSTANCE_FILTERS: Readers = {
    "availability-zone": lambda instance: instance["Placement"]["AvailabilityZone"],
    "client-token": lambda instance: instance.get("ClientToken") or "",
    "instance-id": lambda instance: instance["InstanceId"],
    "instance-state-name": lambda instance: instance["State"]["Name"],
    "instance-type": lambda instance: instance["InstanceType"],
}
_INSTANCE_ID = re.compile(r"i-([0-9a-f]{8}|[0-9a-f]{17})")


class Ec2Api:
    def __init__(self, model: Ec2Model) -> None:
        self.model = model
        self.launcher = Launcher(model)
        self.stock: Stock = Stock()
        # Hooks for faults: how many seconds a read trails by, and a chance to refuse any call.
        self.lag: Callable[[], float] = lambda: 0
        self.before: Callable[[str, Record], None] = lambda action, params: None
        self.page_size = 1000
        # EC2 may cut a page first and filter it after, so that a filter pages through the whole fleet.
        self.cuts_pages_first = False
        self.records_served = 0
        self._cursors: dict[str, tuple[list[Record], int]] = {}
        self._serial = count()

    def call(self, action: str, params: Record) -> Record:
        """`action` is boto3's name for it, such as describe_instances."""
        self.before(action, params)
        if (answer := getattr(self, f"_do_{action}", None)) is None:
            raise refusal("InvalidAction", f"the sandbox does not answer {action}")
        if params.get("DryRun"):
            raise refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
        result: Record = answer(params)
        return result

    def _do_describe_instances(self, params: Record) -> Record:
        if params.get("InstanceIds"):
            return self._reply(filtered(self._named(params), params, _INSTANCE_FILTERS))
        page, next_token = self._page(params, self._listed)
        return self._reply(filtered(page, params, _INSTANCE_FILTERS)) | next_token

    def _page(
        self, params: Record, list_all: Callable[[Record], list[Record]]
    ) -> tuple[list[Record], Record]:
        """The page that `params` asks for, and the reply's `NextToken` field if another follows."""
        token = params.get("NextToken")
        listed, start = self._cursors[token] if token else (list_all(params), 0)
        end = start + min(params.get("MaxResults", self.page_size), self.page_size)
        if end >= len(listed):
            return listed[start:], {}
        token = f"page-{next(self._serial)}"
        self._cursors[token] = (listed, end)
        return listed[start:end], {"NextToken": token}

    def _named(self, params: Record) -> list[Record]:
        """The instances of an `InstanceIds` call, which one bad id fails."""
        if "MaxResults" in params:
            message = "The parameter instancesSet cannot be used with the parameter maxResults"
            raise refusal("InvalidParameterCombination", message)
        view = self._view()
        found = {name: list(self.model.instances.at(view, [name])) for name in params["InstanceIds"]}
        unknown = [name for name, records in found.items() if not records]
        for name in unknown:
            if not _INSTANCE_ID.fullmatch(name):
                raise refusal("InvalidInstanceID.Malformed", f'Invalid id: "{name}"')
        if len(unknown) == 1:
            raise refusal("InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist")
        if unknown:
            message = f"The instance IDs '{', '.join(unknown)}' do not exist"
            raise refusal("InvalidInstanceID.NotFound", message)
        return [record for (record,) in found.values()]

    def _listed(self, params: Record) -> list[Record]:
        """The instances that a listing's pages are cut from."""
        fleet = list(self.model.instances.at(self._view()))
        if not params.get("IncludeManagedResources"):
            fleet = [i for i in fleet if not i.get("Operator", {}).get("Managed")]
        return fleet if self.cuts_pages_first else filtered(fleet, params, _INSTANCE_FILTERS)

    def _reply(self, instances: list[Record]) -> Record:
        self.records_served += len(instances)
        # A test makes an odd record by naming, under "Omit", fields that EC2 knows and does not send.
        shown = (i | dict.fromkeys(i["Omit"]) if "Omit" in i else i for i in instances)
        return {"Reservations": [{"OwnerId": self.model.account, "Instances": [i]} for i in shown]}

    def _do_describe_reserved_instances(self, params: Record) -> Record:
        return {"ReservedInstances": list(self.model.ris.at(self._view()))}

    def _do_describe_reserved_instances_offerings(self, params: Record) -> Record:
        found = self.stock.ri_offerings(params.get("InstanceType", ""), params.get("AvailabilityZone", ""))
        return {"ReservedInstancesOfferings": found}

    def _do_describe_reserved_instances_modifications(self, params: Record) -> Record:
        return {"ReservedInstancesModifications": list(self.model.modifications.at(self._view()))}

    def _do_describe_capacity_reservations(self, params: Record) -> Record:
        page, next_token = self._page(params, self._capacity_reservations)
        return {"CapacityReservations": page} | next_token

    def _capacity_reservations(self, params: Record) -> list[Record]:
        found = self.model.capacity_reservations.at(self._view(), params.get("CapacityReservationIds"))
        return filtered(found, params, {"owner-id": itemgetter("OwnerId"), "state": itemgetter("State")})

    def _do_describe_availability_zones(self, params: Record) -> Record:
        zone_ids = self.model.zone_ids
        zones = [
            {"ZoneName": name, "ZoneId": zone_ids[name], "RegionName": self.model.region} for name in zone_ids
        ]
        return {"AvailabilityZones": zones}

    def _do_describe_instance_types(self, params: Record) -> Record:
        return {"InstanceTypes": self.stock.instance_types()}

    def _do_describe_instance_type_offerings(self, params: Record) -> Record:
        return {"InstanceTypeOfferings": self.stock.offerings()}

    def _do_describe_spot_price_history(self, params: Record) -> Record:
        now = self.model.clock()
        return {"SpotPriceHistory": [price | {"Timestamp": now} for price in self.stock.spot_prices()]}

    def _do_get_products(self, params: Record) -> Record:
        """The Price List API's one call, answered here so that it has the same faults."""
        return {"PriceList": self.stock.price_list(params.get("Filters", []))}

    def _do_describe_subnets(self, params: Record) -> Record:
        ids = params.get("SubnetIds") or self.launcher.subnets
        subnets = [network.subnet(subnet_id, self.launcher.subnet_zone(subnet_id)) for subnet_id in ids]
        return {"Subnets": filtered(subnets, params, {"subnet-id": itemgetter("SubnetId")})}

    def _do_describe_security_groups(self, params: Record) -> Record:
        readers = {"group-id": itemgetter("GroupId"), "group-name": itemgetter("GroupName")}
        return {"SecurityGroups": filtered(network.SECURITY_GROUPS, params, readers)}

    def _do_describe_images(self, params: Record) -> Record:
        readers = {
            "image-id": itemgetter("ImageId"),
            "name": itemgetter("Name"),
            "state": itemgetter("State"),
        }
        return {"Images": filtered(network.IMAGES, params, readers)}

    def _do_describe_instance_status(self, params: Record) -> Record:
        """Karpenter asks for impaired instances and scheduled events. The sandbox has neither."""
        return {"InstanceStatuses": []}

    def _do_create_launch_template(self, params: Record) -> Record:
        return {"LaunchTemplate": self.launcher.create_template(params)}

    def _do_describe_launch_templates(self, params: Record) -> Record:
        names = params.get("LaunchTemplateNames") or list(self.launcher.created_templates)
        return {"LaunchTemplates": filtered(map(self.launcher.created_template, names), params, {})}

    def _do_delete_launch_template(self, params: Record) -> Record:
        return {"LaunchTemplate": self.launcher.delete_template(params)}

    def _do_describe_launch_template_versions(self, params: Record) -> Record:
        found = [self.launcher.template(params, version) for version in params.get("Versions", ["$Default"])]
        return {"LaunchTemplateVersions": [{"LaunchTemplateData": data} for data in found]}

    def _do_run_instances(self, params: Record) -> Record:
        return {"Instances": [self.model.instances[instance_id] for instance_id in self.launcher.run(params)]}

    def _do_create_fleet(self, params: Record) -> Record:
        return create_fleet(self.launcher, self.stock, params) | {
            "FleetId": f"fleet-{next(self._serial):08x}"
        }

    def _do_create_tags(self, params: Record) -> Record:
        def tag(instance_id: str) -> None:
            tags = tags_of(self.model.instances[instance_id]) | tags_of(params)
            self.model.instances.change(instance_id, Tags=as_tags(tags))

        self._each({"InstanceIds": params["Resources"]}, tag)
        return {}

    def _do_start_instances(self, params: Record) -> Record:
        return {"StartingInstances": self._each(params, self.model.start)}

    def _do_stop_instances(self, params: Record) -> Record:
        return {"StoppingInstances": self._each(params, self.model.stop)}

    def _do_terminate_instances(self, params: Record) -> Record:
        return {"TerminatingInstances": self._each(params, self.model.terminate)}

    def _each(self, params: Record, change: Callable[[str], None]) -> list[Record]:
        """Changes each instance, and gives the state that it is then in."""
        live = self.model.instances.at(self.model.clock(), params["InstanceIds"])
        known = {i["InstanceId"] for i in live if i["State"]["Name"] != "terminated"}
        if unknown := set(params["InstanceIds"]) - known:
            raise refusal("InvalidInstanceID.NotFound", f"no live instance {min(unknown)}")
        for instance_id in known:
            change(instance_id)
        return [{"InstanceId": name, "CurrentState": self.model.instances[name]["State"]} for name in known]

    def _view(self) -> datetime:
        return self.model.clock() - timedelta(seconds=self.lag())
