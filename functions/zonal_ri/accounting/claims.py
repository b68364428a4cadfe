"""A scheduler's short lease on a slot, or on several."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from zonal_ri.accounting import gangs
from zonal_ri.accounting.instances import CLAIM_TAG
from zonal_ri.accounting.pools import POOL_ID
from zonal_ri.errors import InputError

DEFAULT_TTL = timedelta(minutes=5)
MAX_TTL = timedelta(hours=24)


@dataclass(frozen=True)
class Claim:
    """Launch with `tags`, so that a recount can tell that the claim has become an instance."""

    pool_id: str
    claim_id: str
    token: str
    tags: dict[str, str] = field(init=False, compare=False)
    expires_at: datetime | None = None  # None if rebuilt from the first three, to be released
    count: int = field(init=False, compare=False)  # of the slots that were granted
    # Tells this caller from others with the same claim id. Without it, a release ends no shared claim.
    holder: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", {CLAIM_TAG: self.token})
        object.__setattr__(self, "count", gangs.count_of(self.token))


def check_ids(pool_id: object, claim_id: object) -> None:
    if not isinstance(pool_id, str) or not POOL_ID.fullmatch(pool_id):
        raise InputError(f"{pool_id!r} is not a pool id, such as us-east-1a/g5.xlarge/linux-unix/default")
    check_name("claim id", claim_id)


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not 1 <= len(name) <= 63 or not name.isprintable():
        raise InputError(f"the {what} must be 1 to 63 printable characters, not {name!r:.80}")


def check_count(count: object) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or not 1 <= count <= gangs.MAX_COUNT:
        raise InputError(f"the count must be a whole number from 1 to {gangs.MAX_COUNT}, not {count!r:.80}")


def check_ttl(ttl: object) -> None:
    if not isinstance(ttl, timedelta):
        raise InputError(f"the ttl must be a timedelta, not {ttl!r}")
    if not timedelta(milliseconds=1) <= ttl <= MAX_TTL:
        raise InputError(f"the ttl must be above 0 and at most 24 hours, not {ttl.total_seconds():g} s")
