"""A gang: one claim on several slots, stored as one ordinary claim for each.

In format 1, each claim holds one slot, and ends when its token is seen on an instance. So a gang's
members count against the pool like any others, and none has the token that the instances are tagged with:

    train-42      gang3-TOKEN.3     the leader, which stays until the last instance is counted
    gang3-TOKEN.2 gang3-TOKEN.2
    gang3-TOKEN.1 gang3-TOKEN.1     ends when any one instance tagged gang3-TOKEN is counted
"""

import re
import secrets
from typing import NamedTuple

MAX_COUNT = 256  # the write that adds them all must fit an expression's 4 KB

_GANG = re.compile(r"gang([1-9][0-9]{0,2})-[0-9a-f]{20}")
_MEMBER = re.compile(rf"({_GANG.pattern})\.([1-9][0-9]{{0,2}})")


class Member(NamedTuple):
    gang: str  # the token in the instances' tag
    position: int  # it ends once this many of them have been seen

    @property
    def is_leader(self) -> bool:
        return self.position == count_of(self.gang)


def new_token(count: int) -> str:
    return f"gang{count}-{secrets.token_hex(10)}"


def count_of(token: object) -> int:
    """How many slots the claim with this token was for."""
    match = _GANG.fullmatch(token) if isinstance(token, str) else None
    return int(match[1]) if match else 1


def member_tokens(claim_id: str, gang: str) -> dict[str, str]:
    """By the id that each is stored under, the leader first."""
    count = count_of(gang)
    followers = [f"{gang}.{position}" for position in range(1, count)]
    return {claim_id: f"{gang}.{count}", **{token: token for token in followers}}


def tag_of(stored_token: str) -> str:
    """The token that a claim's holders are given, and tag their instances with."""
    member = member_of(stored_token)
    return member.gang if member and member.is_leader else stored_token


def member_of(stored_token: str) -> Member | None:
    match = _MEMBER.fullmatch(stored_token)
    return Member(match[1], int(match[3])) if match else None
