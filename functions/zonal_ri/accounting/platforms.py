"""Which RI product description covers an instance, and under which name its price is kept."""

import re

LINUX = "Linux/UNIX"
WINDOWS = "Windows"

# UsageOperation suffix, PlatformDetails, and the RI's name for it where that differs.
_KNOWN = (
    ("", LINUX, None),
    (":0002", WINDOWS, None),
    (":0004", "SQL Server Standard", "Linux with SQL Server Standard"),
    (":0006", "Windows with SQL Server Standard", None),
    (":000g", "SUSE Linux", None),
    (":0010", "Red Hat Enterprise Linux", None),
    (":00g0", "Red Hat BYOL Linux", LINUX),
    (":0100", "SQL Server Enterprise", "Linux with SQL Server Enterprise"),
    (":0102", "Windows with SQL Server Enterprise", None),
    (":0200", "SQL Server Web", "Linux with SQL Server Web"),
    (":0202", "Windows with SQL Server Web", None),
    (":0800", "Windows BYOL", LINUX),  # undocumented; counting it can only under-offer
    (":1010", "Red Hat Enterprise Linux with HA", None),
)
_BY_OPERATION = {f"RunInstances{suffix}": name or details for suffix, details, name in _KNOWN}
_BY_DETAILS = {details: name or details for _, details, name in _KNOWN}

PLATFORMS = frozenset(_BY_OPERATION.values())

# No RI covers these, but they have prices and plan rates. The names are those of a Capacity Reservation.
_RHEL = "Red Hat Enterprise Linux"
_WITHOUT_RIS = {
    "RunInstances:0g00": "Ubuntu Pro",
    "RunInstances:0014": f"{_RHEL} with SQL Server Standard",
    "RunInstances:0110": f"{_RHEL} with SQL Server Enterprise",
    "RunInstances:0210": f"{_RHEL} with SQL Server Web",
    "RunInstances:1014": f"{_RHEL} with HA and SQL Server Standard",
    "RunInstances:1110": f"{_RHEL} with HA and SQL Server Enterprise",
}
_PRICED = _BY_OPERATION | _WITHOUT_RIS

PRICED_PLATFORMS = frozenset(_PRICED.values())


def instance_platform(operation: str | None, details: str | None, platform: str | None) -> str | None:
    """None when no RI is known to cover the instance. Old exports have only the last argument."""
    if operation:
        return _BY_OPERATION.get(operation)
    if details:
        return _BY_DETAILS.get(details)
    return WINDOWS if (platform or "").lower() == "windows" else LINUX


def priced_platform(operation: str) -> str:
    """The platform of a price or a plan's rate. A billing code that we have no name for stands for itself."""
    return _PRICED.get(operation, operation)


def billing_code(platform: str) -> str | None:
    """The UsageOperation under which a platform's prices are listed."""
    if re.fullmatch(r"RunInstances:\w{1,16}", platform, re.ASCII):
        return platform
    return min((operation for operation, name in _PRICED.items() if name == platform), default=None)


def ri_platform(description: str) -> str:
    return description.removesuffix(" (Amazon VPC)")
