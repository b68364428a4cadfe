"""Whose commitments a command reads."""

import math
import os
from dataclasses import dataclass, replace

from zonal_ri.accounting.organization import Organization
from zonal_ri.errors import InputError
from zonal_ri.inventory.organization import Reading
from zonal_ri.settings import read_settings


@dataclass(frozen=True, kw_only=True)
class CommitmentOptions:
    organization: bool = False  # read every account live
    role: str | None = None
    own: bool = False  # read the caller's account live
    not_sharing: frozenset[str] = frozenset()
    compute_plans_elsewhere: float | None = None
    account: str | None = None
    own_by_default: bool = False  # read it with no flag too, unless the files describe the whole fleet

    def __post_init__(self) -> None:
        if not 0 <= (self.compute_plans_elsewhere or 0) < math.inf:
            raise InputError("--compute-plans-elsewhere must be 0 or more, in USD an hour")

    @property
    def live_flag(self) -> str | None:
        """The flag that asks for live reading, if any does."""
        if self.organization:
            return "--organization"
        if self.role is not None:
            return "--role"
        return "--commitments" if self.own else None

    def require_accounts_in(self, reading: Reading, why_missing: str) -> None:
        known = {*reading.left_out.ids, *(account.id for account in reading.accounts)}
        for flag, named in (("--no-sharing", self.not_sharing), ("--account", {self.account} - {None})):
            for account in sorted(map(str, named - known)):
                if not any(account in omission.name for omission in reading.unread):
                    raise InputError(f"{flag} {account}: {why_missing}")

    def organization_in(self, reading: Reading) -> Organization:
        """Without prices."""
        found = reading.organization(read_settings(os.environ).lag)
        return replace(found, not_sharing=self.not_sharing)


NO_OPTIONS = CommitmentOptions()
