"""The objects that we generate, and how they are told from everyone else's.

The watchdog imports this, so it loads neither the catalog nor the prices.
"""

import hashlib
import re
from collections.abc import Sequence
from string import ascii_lowercase, digits
from typing import TYPE_CHECKING, Any

from zonal_ri.accounting.offerings import GENERATED_PREFIX, Offering
from zonal_ri.accounting.pools import ON_DEMAND, RESERVED, is_local
from zonal_ri.kube import labels
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.ours import GENERATED, ORIGINAL, OVERFLOW, POOL
from zonal_ri.kube.quantities import CPU, spell

if TYPE_CHECKING:
    from zonal_ri.catalog.hardware import Hardware
    from zonal_ri.pricing.spare import Allowance

Manifest = dict[str, Any]

ENABLED = "zonal-ri/enabled"
# When a retired NodePool's cap went to 0. It is on the object, so that the wait outlasts a restart.
CAPPED_AT = "zonal-ri/capped-at"

# A generated name holds a seven-digit number in base 36, which decides the order of equal weights.
_ORDER_DIGITS = 7
_HIGHEST_ORDER: int = 36**_ORDER_DIGITS - 1
_ONE_VCPU: int = 36**4
# An allowance has no capacity reserved, so it is tried after every pool.
_ALLOWANCE_ORDER = "0" * _ORDER_DIGITS
_ALLOWANCE_NAME = re.compile(rf"{GENERATED_PREFIX}.*-{_ALLOWANCE_ORDER}-.*-any-[0-9a-f]{{8}}")


def name_for(original: str, pool: Offering, hardware: "Hardware") -> str:
    """At most 63 characters, as it becomes a label value. Never change this: a new name is a new NodePool.

    Of NodePools with equal weights, Karpenter first tries the one whose name sorts last. So a smaller type
    gets a higher `order`: its first three digits come from the vCPUs, and the other four from the memory.
    """
    size = min(hardware.vcpus * _ONE_VCPU + hardware.memory_mib // 32, _HIGHEST_ORDER)
    order = _in_base_36(_HIGHEST_ORDER - size)
    parts = (order, pool.instance_type[:14], pool.zone[-2:], _digest(original, pool.pool_id))
    return _name_stem(original) + _as_name("-".join(parts))


def name_for_allowance(original: str, allowance: "Allowance") -> str:
    """As `name_for`. Never change this either."""
    parts = (_ALLOWANCE_ORDER, allowance.name[:13], "any", _digest(original, allowance.id))
    return _name_stem(original) + _as_name("-".join(parts))


def name_for_overflow(original: str) -> str:
    """As `name_for`. Its second 0 has it tried after every allowance too."""
    return _name_stem(original) + "-".join((_ALLOWANCE_ORDER, "0", OVERFLOW, _digest(original, OVERFLOW)))


def is_for_allowance(name: str) -> bool:
    """By its name alone, which is all that an instance's tags tell of a NodePool."""
    return bool(_ALLOWANCE_NAME.fullmatch(name))


def vcpus_by_name(name: str, original: str) -> int:
    """The size of each node of a NodePool that `name_for` named. 0 for any other name."""
    order = re.match(rf"{_name_stem(original)}([0-9a-z]{{{_ORDER_DIGITS}}})-", name)
    if order is None or order[1] == _ALLOWANCE_ORDER:
        return 0
    return (_HIGHEST_ORDER - int(order[1], 36)) // _ONE_VCPU


def _in_base_36(order: int) -> str:
    symbols = digits + ascii_lowercase
    return "".join(symbols[order // 36**place % 36] for place in reversed(range(_ORDER_DIGITS)))


def _digest(original: str, pool_id: str) -> str:
    return hashlib.sha256(f"{original}\n{pool_id}".encode()).hexdigest()[:8]


def sorts_after(original: str, rival: str) -> bool:
    """Whether every NodePool generated from the original is tried before the rival, at equal weights."""
    return _name_stem(original) > rival


def _name_stem(original: str) -> str:
    return f"{GENERATED_PREFIX}{_as_name(original[:18])}-"


def _as_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", text.lower())


def from_original(name: str, original: NodePool, pool: Offering, weight: int, *, reserved: bool) -> Manifest:
    """A copy of the original that can launch only into the pool. `capped` adds its CPU limit.

    `reserved` lets it use a Capacity Reservation of that type and zone. The RI then pays for the instance,
    where otherwise the empty reservation would be billed beside it.
    """
    pins = {labels.INSTANCE_TYPE: [pool.instance_type], labels.ZONE: [pool.zone]}
    if reserved:
        pins[labels.CAPACITY_TYPE] = [ON_DEMAND, RESERVED]
    return _nodepool(name, original.name, pool.pool_id, _narrowed(original, pins, pool.tenancy, weight))


def for_allowance(
    name: str, original: NodePool, allowance: "Allowance", instance_types: Sequence[str], weight: int
) -> Manifest:
    """A copy of the original that can launch only these of the allowance's types, in any of its zones."""
    pins = {labels.INSTANCE_TYPE: list(instance_types)}
    return _nodepool(name, original.name, allowance.id, _narrowed(original, pins, allowance.tenancy, weight))


def for_overflow(original: NodePool) -> Manifest:
    """A copy of the original that can launch only types with one GPU. It has the same weight, and no cap."""
    spec = _without_nulls(original.raw_spec)
    node = spec["template"]["spec"]
    key = labels.in_auto_mode(labels.GPU_COUNT) if _is_in_auto_mode(node) else labels.GPU_COUNT
    node["requirements"] = _pinned(node.get("requirements", []), _still_allowed({key: ["1"]}, original))
    kept = {part: spec[part] for part in ("template", "disruption", "weight") if part in spec}
    return _nodepool(name_for_overflow(original.name), original.name, OVERFLOW, kept)


def keep_out_of(local_zones: Sequence[str], spec: Manifest) -> None:
    """No RI covers a Local or Wavelength Zone, and a plan's rates differ there, so no cap holds in one."""
    if local_zones:
        requirement = {"key": labels.ZONE, "operator": "NotIn", "values": list(local_zones)}
        spec["template"]["spec"]["requirements"].append(requirement)


def _narrowed(original: NodePool, pins: dict[str, list[str]], tenancy: str, weight: int) -> Manifest:
    spec = _without_nulls(original.raw_spec)
    node = spec["template"]["spec"]
    pins = dict(pins)
    pins.setdefault(labels.CAPACITY_TYPE, [ON_DEMAND])
    if not _is_in_auto_mode(node):
        pins[labels.TENANCY] = [tenancy]
    elif labels.TENANCY in original.requirements:  # Auto Mode is not known to accept the label otherwise
        pins[labels.in_auto_mode(labels.TENANCY)] = [tenancy]
    node["requirements"] = _pinned(node.get("requirements", []), _still_allowed(pins, original))
    kept = {part: spec[part] for part in ("template", "disruption", "limits") if part in spec}
    if weight:  # the CRD refuses 0, which is what no weight means
        kept["weight"] = weight
    return kept


def _is_in_auto_mode(node: Manifest) -> bool:
    return bool(node.get("nodeClassRef", {}).get("kind") == "NodeClass")


def _still_allowed(pins: dict[str, list[str]], original: NodePool) -> dict[str, list[str]]:
    """A pin that the original has ruled out gives way to its requirement, so that the nodes drift."""
    allowed = {
        key: [value for value in values if original.requirements.admits(labels.canonical(key), value)]
        for key, values in pins.items()
    }
    return {key: values for key, values in allowed.items() if values}


def _pinned(requirements: list[Manifest], pins: dict[str, list[str]]) -> list[Manifest]:
    """The requirements, with those on a pinned label replaced by its values."""
    pinned_keys = {labels.canonical(key) for key in pins}
    result = []
    for requirement in requirements:
        if labels.canonical(requirement["key"]) not in pinned_keys:
            # A NodePool with one instance type could never meet minValues.
            result.append({field: value for field, value in requirement.items() if field != "minValues"})
    for key, values in pins.items():
        result.append({"key": key, "operator": "In", "values": values})
    return result


def following(existing: NodePool, original: NodePool) -> Manifest | None:
    """A generated NodePool that no pair asks for, copied again from the original as that is now."""
    pool_id = existing.metadata.annotations.get(POOL, "")
    if pool_id == OVERFLOW:
        return for_overflow(original)
    if pool_id.count("/") != 3:  # someone has edited the annotation, so its pins are not known
        return None
    zone, name, _, tenancy = pool_id.split("/")
    pins = {labels.INSTANCE_TYPE: [name], labels.ZONE: [zone]}
    if is_for_allowance(existing.name):
        pinned = existing.requirements.get(labels.INSTANCE_TYPE)
        types = sorted(pinned.only or ()) if pinned else []
        pins = {labels.INSTANCE_TYPE: [each for each in types if name in (each, each.partition(".")[0])]}
    capacity_types = existing.requirements.get(labels.CAPACITY_TYPE)
    if capacity_types and capacity_types.only == frozenset({ON_DEMAND, RESERVED}):
        # Otherwise its nodes in a Capacity Reservation would drift.
        pins[labels.CAPACITY_TYPE] = [ON_DEMAND, RESERVED]
    spec = _narrowed(original, pins, tenancy, existing.spec.weight)
    if zones := existing.requirements.get(labels.ZONE):
        local_zones = sorted(filter(is_local, zones.never))
        keep_out_of([each for each in local_zones if original.requirements.admits(labels.ZONE, each)], spec)
    return _nodepool(existing.name, original.name, pool_id, spec)


def from_existing(existing: NodePool) -> Manifest:
    """A generated NodePool with its spec unchanged, so that none of its nodes drifts."""
    original = existing.metadata.annotations.get(ORIGINAL, "")
    pool_id = existing.metadata.annotations.get(POOL, "")
    return _nodepool(existing.name, original, pool_id, _without_nulls(existing.raw_spec))


def capped(nodepool: Manifest, millicores: int) -> Manifest:
    spec = nodepool["spec"]
    limits = spec.get("limits", {}) | {CPU: spell(CPU, millicores)}
    return nodepool | {"spec": spec | {"limits": limits}}


def overlay(name: str, vcpus: int, weight: int) -> Manifest:
    """Prices the NodePool's nodes near zero, but by vCPU, so that Karpenter prefers the smaller RI."""
    return {
        "apiVersion": "karpenter.sh/v1alpha1",
        "kind": "NodeOverlay",
        "metadata": {"name": name, "labels": {GENERATED: "true"}},
        "spec": {
            "weight": weight,
            "requirements": [{"key": labels.NODEPOOL, "operator": "In", "values": [name]}],
            "price": f"{vcpus / 10**8:.8f}",
        },
    }


def _nodepool(name: str, original: str, pool_id: str, spec: Manifest) -> Manifest:
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {
            "name": name,
            "labels": {GENERATED: "true"},
            "annotations": {ORIGINAL: original, POOL: pool_id},
        },
        "spec": spec,
    }


def _without_nulls(value: Any) -> Any:
    """A deep copy."""
    if isinstance(value, dict):
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    if isinstance(value, list):
        return [_without_nulls(member) for member in value]
    return value
