"""Who uses a pool's slots: its instances, grouped by their owner and by one tag that the user names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import GENERATED_PREFIX
from zonal_ri.accounting.owners import Launcher

# The kinds of user that are no `Launcher`.
UNOWNED = "unowned"  # its tags name no launcher that we know
OTHERS = "others"  # the smallest users together, when there are too many to store
NOT_RECORDED = "not-recorded"  # no sweep noted whose the instances were


class User(NamedTuple):
    kind: str
    cluster: str | None = None
    name: str | None = None
    tag: str | None = None  # the key that was looked for, if any was
    value: str | None = None  # None if the instances lack that tag

    @classmethod
    def of(cls, instance: Instance, tag: str | None) -> "User":
        kind, name = instance.owner or (UNOWNED, None)
        value = instance.tags.get(tag) if tag else None
        return cls(str(kind), instance.cluster, name, tag, value or None)

    @property
    def owner(self) -> "User":
        """Whatever its tag."""
        return User(self.kind, self.cluster, self.name)

    @property
    def generated(self) -> bool:
        return self.kind == Launcher.KARPENTER and (self.name or "").startswith(GENERATED_PREFIX)

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(part or "" for part in self)


class Use(NamedTuple):
    """A user's instances at one moment, or its slot-milliseconds over a period, by how they can be priced."""

    own_choice: int = 0  # their owner chose the type, so without the RI it would pay that type's list price
    priced: int = 0  # they were steered into a slot, and `sync` said what their work would cost elsewhere
    unpriced: int = 0  # they were steered into a slot, and nothing says what their work needed
    cost_elsewhere: float = 0.0  # of the priced: USD an hour at one moment, and USD over a period

    @property
    def total(self) -> int:
        return self.own_choice + self.priced + self.unpriced

    def plus(self, other: "Use") -> "Use":
        return Use(
            self.own_choice + other.own_choice,
            self.priced + other.priced,
            self.unpriced + other.unpriced,
            self.cost_elsewhere + other.cost_elsewhere,
        )


class Work(NamedTuple):
    """What `sync` says of one generated NodePool's nodes in one pool."""

    original: str
    nodes: int  # those that it could price
    hourly_cost: float  # of their work, had the original launched nodes for it


# By cluster, pool id and generated NodePool.
Elsewhere = Mapping[tuple[str, str, str], Work]


def add_uses(users: dict[User, Use], more: Iterable[tuple[User, Use]]) -> None:
    for user, use in more:
        so_far = users.get(user)
        users[user] = use if so_far is None else so_far.plus(use)


def users_of(
    pool_id: str, holders: Iterable[Instance], tag: str | None, elsewhere: Elsewhere
) -> dict[User, Use]:
    """A generated NodePool's instances go by the name of its original, if `sync` has said which that is."""
    groups = Counter((User.of(instance, tag), bool(instance.token)) for instance in holders)
    uses = []
    unmatched: dict[User, int] = {}  # by generated NodePool: the nodes that `sync` priced, less those found
    for (user, claimed), instances in groups.items():
        work = elsewhere.get((user.cluster or "", pool_id, user.name or "")) if user.generated else None
        if work is None:
            steered = user.generated or claimed
            uses.append((user, Use(unpriced=instances) if steered else Use(own_choice=instances)))
            continue
        # The two counts are of different moments. A node that `sync` has not seen yet gets no price.
        left = unmatched.get(user.owner, work.nodes)
        priced = min(instances, left)
        unmatched[user.owner] = left - priced
        cost = work.hourly_cost * priced / work.nodes if priced else 0.0
        uses.append((user._replace(name=work.original), Use(0, priced, instances - priced, cost)))
    users: dict[User, Use] = {}
    add_uses(users, uses)
    return users
