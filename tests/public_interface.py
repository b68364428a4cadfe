"""The Python names that the release's user docs show. Run it to print their signatures, as JSON."""

import dataclasses
import inspect
import json
from importlib import import_module
from pkgutil import resolve_name

ERRORS = "ZonalRiError InputError ConfigurationError AccessDeniedError UnavailableError AwsError"
# What a program may call, and the arguments that it may pass by name.
CALLS = {
    "zonal_ri:Ledger": "region client clock sleep random",
    "zonal_ri:Ledger.offerings": "",
    "zonal_ri:Ledger.claim": "pool_id claim_id ttl count",
    "zonal_ri:Ledger.claiming": "pool_id claim_id ttl count",
    "zonal_ri:Ledger.release": "claim",
    "zonal_ri:Ledger.mark_unavailable": "instance_type zone capacity_type",
    "zonal_ri.scheduling:Catalog.from_aws": "",
    "zonal_ri.scheduling:Manifests.parse": "",
    "zonal_ri.scheduling:place": "claim only_pools min_fill",
    "zonal_ri.consolidation:Cluster.from_files": "",
    "zonal_ri.consolidation:Settings": "max_nodes pools min_fill",
    "zonal_ri.consolidation:consolidate": "settings",
}
# What a program may read.
ATTRIBUTES = {
    "zonal_ri": f"{ERRORS} NeverSweptError LedgerFormatError",
    "zonal_ri:Claim": "pool_id claim_id token count tags expires_at",
    "zonal_ri:Offering": (
        "pool_id zone zone_id instance_type platform tenancy reserved withheld used claimed available stale "
        "observed_at valid_until next_expiry idle_hourly_cost usage"
    ),
    "zonal_ri.scheduling:Plan": "placements warnings held_back",
    "zonal_ri.scheduling:Placement": "name instance_type zone capacity_type pool_id hourly_cost claim",
    "zonal_ri.consolidation:Plan": "moves warnings held_back",
}


def has(owner, name):
    """A dataclass's field with no default is no attribute of the class."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return hasattr(owner, name) or name in {field.name for field in fields}


def parameters(path):
    return [
        {"name": parameter.name, "kind": parameter.kind.name, "default": _default(parameter)}
        for parameter in inspect.signature(resolve_name(path)).parameters.values()
    ]


def _default(parameter):
    """None if it is required. The repr of a function holds its address, and a dataclass may gain fields."""
    if parameter.default is parameter.empty:
        return None
    if callable(parameter.default) or dataclasses.is_dataclass(parameter.default):
        return type(parameter.default).__name__
    return repr(parameter.default)


if __name__ == "__main__":
    signatures = {path: parameters(path) for path in CALLS}
    print(json.dumps({"file": import_module("zonal_ri").__file__, "signatures": signatures}))
