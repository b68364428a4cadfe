"""A live count of free EC2 Zonal Reserved Instance slots, for schedulers."""

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.offerings import Offering, Usage
from zonal_ri.errors import (
    AccessDeniedError,
    AwsError,
    ConfigurationError,
    InputError,
    LedgerFormatError,
    NeverSweptError,
    UnavailableError,
    ZonalRiError,
)
from zonal_ri.ledger.client import Ledger

__all__ = [
    "AccessDeniedError",
    "AwsError",
    "Claim",
    "ConfigurationError",
    "InputError",
    "Ledger",
    "LedgerFormatError",
    "NeverSweptError",
    "Offering",
    "UnavailableError",
    "Usage",
    "ZonalRiError",
]
