"""An instance type, as DescribeInstanceTypes gives it."""

from typing import Annotated

from pydantic import AliasPath, Field

from zonal_ri.inventory.validation import Document, Record, validated

# Far above any real type, and low enough that their products fit the planners' 64-bit arrays.
_Count = Annotated[int, Field(ge=0, le=10**6)]
_Amount = Annotated[int, Field(ge=0, le=10**9)]
_Rate = Annotated[float, Field(ge=0, le=10**6, allow_inf_nan=False)]


class Device(Record):
    name: str = ""
    manufacturer: str = "aws"  # Neuron devices name none
    count: _Count = 0
    memory_mib: _Amount = Field(0, validation_alias=AliasPath("MemoryInfo", "SizeInMiB"))
    cores: _Count = Field(0, validation_alias=AliasPath("CoreInfo", "Count"))


class _Card(Record):
    network_card_index: int = 0
    maximum_network_interfaces: _Count = 0
    baseline_bandwidth_in_gbps: _Rate = 0


class _Network(Record):
    maximum_network_interfaces: _Count = 0
    default_network_card_index: int = 0
    network_cards: list[_Card] = []
    addresses_per_interface: _Count = Field(alias="Ipv4AddressesPerInterface")
    encryption_in_transit_supported: bool = False
    ena_support: str = ""
    efa_interfaces: _Count = Field(0, validation_alias=AliasPath("EfaInfo", "MaximumEfaInterfaces"))

    @property
    def default_card_interfaces(self) -> int:
        """The VPC CNI attaches interfaces only to the default network card."""
        for card in self.network_cards:
            if card.network_card_index == self.default_network_card_index:
                return card.maximum_network_interfaces
        return self.maximum_network_interfaces


class _Processor(Record):
    supported_architectures: list[str]
    manufacturer: str = ""
    sustained_clock_speed_in_ghz: _Rate = 0
    features: list[str] = Field([], alias="SupportedFeatures")


class _Ebs(Record):
    ebs_optimized_support: str = ""
    mbps: _Amount | None = Field(
        None, validation_alias=AliasPath("EbsOptimizedInfo", "MaximumBandwidthInMbps")
    )


class _Store(Record):
    gigabytes: int | None = Field(None, alias="TotalSizeInGB", ge=0, le=10**6)
    nvme_support: str = "unsupported"


class Hardware(Record):
    name: str = Field(alias="InstanceType", pattern=r"^[a-z0-9-]+\.[a-z0-9-]+$")
    vcpus: int = Field(validation_alias=AliasPath("VCpuInfo", "DefaultVCpus"), gt=0, le=10**6)
    memory_mib: int = Field(validation_alias=AliasPath("MemoryInfo", "SizeInMiB"), gt=0, le=10**9)
    processor: _Processor = Field(alias="ProcessorInfo")
    network: _Network = Field(alias="NetworkInfo")
    ebs: _Ebs = Field(default_factory=_Ebs, alias="EbsInfo")
    store: _Store = Field(default_factory=_Store, alias="InstanceStorageInfo")
    hypervisor: str = ""
    nitro_enclaves_support: str = ""
    supported_usage_classes: list[str] = ["on-demand"]
    placement_strategies: list[str] = Field(
        ["cluster", "partition", "spread"],
        validation_alias=AliasPath("PlacementGroupInfo", "SupportedStrategies"),
    )
    gpus: list[Device] = Field([], validation_alias=AliasPath("GpuInfo", "Gpus"))
    neurons: list[Device] = Field([], validation_alias=AliasPath("NeuronInfo", "NeuronDevices"))
    inference: list[Device] = Field(
        [], validation_alias=AliasPath("InferenceAcceleratorInfo", "Accelerators")
    )
    fpgas: list[Device] = Field([], validation_alias=AliasPath("FpgaInfo", "Fpgas"))
    media: list[Device] = Field([], validation_alias=AliasPath("MediaAcceleratorInfo", "Accelerators"))

    @property
    def plain(self) -> bool:
        """Neither accelerated nor metal."""
        accelerated = self.gpus or self.neurons or self.inference or self.fpgas or self.media
        return not accelerated and "metal" not in self.name

    @property
    def size(self) -> tuple[int, int]:
        """A sort key: the smaller type has fewer vCPUs or, with as many, less memory."""
        return self.vcpus, self.memory_mib


class _Listing(Record):
    instance_types: list[Hardware]


def instance_types(document: Document) -> list[Hardware]:
    return validated(_Listing, document, "").instance_types
