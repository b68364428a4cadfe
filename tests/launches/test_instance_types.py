import json
from datetime import timedelta

import pytest

from harness.objects import catalog, node_class
from harness.world import DATA, G5, START, A, B, needs_data
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.catalog import download
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.sandbox.catalog import Stock, product
from zonal_ri.scheduling import Catalog

ZONE = "topology.kubernetes.io/zone"


@needs_data
def test_every_comparable_value_is_karpenters(cli):
    expected = json.loads((DATA / "karpenter/expected-instance-types.json").read_text())
    ours = cli.json("instance-types", "-f", DATA / "catalog")
    several = {
        ZONE,
        "topology.k8s.aws/zone-id",
        "topology.kubernetes.io/region",
        "karpenter.sh/capacity-type",
    }
    unlisted = several | {"karpenter.k8s.aws/instance-tenancy", "karpenter.k8s.aws/nitro-sandbox"}
    wrong = [
        (name, key, ours[name][part].get(key), theirs[part].get(key))
        for name, theirs in expected.items()
        for part in ("labels", "allocatable")
        for key in (theirs[part].keys() | ours[name][part].keys())
        - unlisted
        - set(theirs["sources_disagree"])
        if ours[name][part].get(key) != theirs[part].get(key)
    ]
    assert (len(expected), wrong) == (893, [])


def g5(cli, *objects):
    return cli.json("instance-types", G5, catalog(), *objects)[G5]


def test_zones_are_narrowed_by_subnets(cli):
    assert g5(cli)["labels"][ZONE] == [A, B]
    assert g5(cli, node_class(zones=[B, "us-east-1e"]))["labels"][ZONE] == [B]


def disk(device, size):
    return {"deviceName": device, "ebs": {"volumeSize": size}}


@pytest.mark.parametrize(
    ("settings", "resource", "amount"),
    [
        ({"kubelet": {"maxPods": 20}}, "pods", "20"),
        ({"kubelet": {"maxPods": 20}}, "memory", "14162Mi"),
        ({"kubelet": {"maxPods": 20}, "alias": "bottlerocket@latest"}, "memory", "14580Mi"),
        ({"kubelet": {"podsPerCore": 2}}, "pods", "8"),
        ({"kubelet": {"kubeReserved": {"cpu": "1"}, "systemReserved": {"cpu": "500m"}}}, "cpu", "2500m"),
        ({"kubelet": {"evictionHard": {"memory.available": "1Gi"}}}, "memory", "13238Mi"),
        ({"kubelet": {"evictionHard": {"nodefs.available": "100%"}}}, "ephemeral-storage", "19Gi"),
        ({"blockDeviceMappings": [disk("/dev/xvda", "100Gi")]}, "ephemeral-storage", "89Gi"),
        (
            {"blockDeviceMappings": [disk("/dev/xvda", "4Gi")], "alias": "bottlerocket@v1"},
            "ephemeral-storage",
            "17Gi",
        ),
        ({"instanceStorePolicy": "RAID0"}, "ephemeral-storage", f"{(225 * 10**9 - 2**30)}"),
        ({"alias": "windows2022@latest"}, "pods", "110"),
    ],
)
def test_kubelet_and_disk_settings_are_honoured(cli, settings, resource, amount):
    assert g5(cli, node_class(**settings))["allocatable"][resource] == amount


def test_settings_that_are_not_honoured_are_named(cli):
    kubelet = {"maxPods": "vcpus * 8", "kubeReserved": {"memory": "max_pods * 11"}}
    given = node_class(kubelet=kubelet, userData="--max-pods=9", amiFamily="Custom")
    warnings = cli("instance-types", G5, catalog(), given).err
    for name in ("maxPods", "kubeReserved.memory", "userData", "zonal-ri/platform"):
        assert name in warnings
    bad = node_class(kubelet={"kubeReserved": {"memory": "1GB"}})
    cli("instance-types", catalog(), bad).refused("EC2NodeClass default", "kubeReserved.memory", "1GB")


def test_windows_sets_the_build_and_needs_amd64(cli):
    listed = cli.json("instance-types", catalog(), node_class(alias="windows2019@latest"))
    assert listed[G5]["labels"]["node.kubernetes.io/windows-build"] == "10.0.17763"
    assert "m6g.large" not in listed


def test_auto_mode_has_its_own_label_names(cli):
    found = g5(cli, {"kind": "NodeClass", "metadata": {"name": "default"}})["labels"]
    assert found["eks.amazonaws.com/instance-gpu-name"] == "a10g"
    assert not [key for key in found if key.startswith("karpenter.k8s.aws")]


def test_bad_requests_name_the_cause(cli):
    cli("instance-types", "g5.xlarg", catalog()).refused("did you mean g5.xlarge")
    cli("instance-types", catalog(), node_class("a"), node_class("b")).refused("--node-class", "a, b")
    by_region = {
        "InstanceTypeOfferings": [{"InstanceType": G5, "LocationType": "region", "Location": "us-east-1"}]
    }
    cli("instance-types", catalog(), by_region).refused("--location-type availability-zone")
    cli("instance-types", catalog(zones=[A, "eu-west-1a"])).refused("mixes Regions")


def test_only_ordinary_prices_of_this_region_and_the_newest_spot_prices_count(cli):
    rows = [
        product(G5, 1.006),
        product(G5, 9, regionCode="eu-west-1"),
        product(G5, 9, capacitystatus="UnusedCapacityReservation"),
        product(G5, 9, marketoption="CapacityBlock"),
        product(G5, 9, tenancy="Host"),
        product("g6.xlarge", 0),
    ]
    spot = [
        {
            "InstanceType": G5,
            "AvailabilityZone": A,
            "SpotPrice": price,
            "Timestamp": f"2026-07-0{day}T00:00:00Z",
        }
        for price, day in (("0.3", 2), ("0.9", 1))
    ]
    loaded = Catalog.from_files(cli.save([*catalog()[:2], {"PriceList": rows}, {"SpotPriceHistory": spot}]))
    assert loaded.on_demand == {(G5, "Linux/UNIX", "default"): 1.006}
    assert loaded.spot == {(G5, A, "Linux/UNIX"): 0.3}


def test_the_live_catalog_is_cached_and_each_listing_ages_by_itself(world):
    def loaded(after):
        lines = []
        found = download.complete(Exports(), None, START + after, lines.append)
        assert Catalog.from_exports(found).on_demand[G5, "Linux/UNIX", "default"] == 1.006
        return [line.split()[1] for line in lines], found.warnings

    assert len(loaded(timedelta(0))[0]) == 5
    assert loaded(timedelta(minutes=59)) == ([], [])
    assert loaded(timedelta(hours=2)) == (["SpotPriceHistory"], [])
    world.refuse("AccessDeniedException", lambda action, _: action == "get_products")
    assert "the copy of" in loaded(timedelta(days=2))[1][0]


def test_another_platforms_prices_are_loaded_when_asked_for_and_cached_apart(world):
    rhel = "Red Hat Enterprise Linux"
    world.api.stock = Stock(licences={"RunInstances:0010": 1, "RunInstances:000g": 2})

    def loaded(*platforms):
        lines = []
        running = [PoolKey(A, G5, platform, "default") for platform in platforms]
        found = download.complete(Exports(), None, START, lines.append, running=running)
        return {platform for _, platform, _ in Catalog.from_exports(found).on_demand}, len(lines)

    assert loaded() == ({"Linux/UNIX"}, 5)
    assert loaded(rhel, "Linux/UNIX", "no such platform") == ({"Linux/UNIX", rhel}, 1)
    assert loaded(rhel) == ({"Linux/UNIX", rhel}, 0)


def test_a_catalog_that_cannot_be_cached_is_downloaded_once(world, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    lines = []
    first = download.complete(Exports(), None, START, lines.append)
    again = download.complete(Exports(), None, START, lines.append)
    assert all("was not cached" in warning for warning in first.warnings)
    assert (len(first.warnings), len(lines)) == (5, 5)
    assert Catalog.from_exports(again).on_demand == Catalog.from_exports(first).on_demand


def test_a_damaged_cache_is_loaded_again_and_denied_prices_are_unknown(world, tmp_path):
    Catalog.from_aws()
    for path in tmp_path.glob("cache/**/*.json"):
        path.write_text("{")
    world.refuse("AccessDeniedException", lambda action, _: action == "get_products")
    loaded = Catalog.from_aws()
    assert (G5 in loaded.types, loaded.on_demand) == (True, {})
    assert "pricing:GetProducts" in loaded.warnings[0]
