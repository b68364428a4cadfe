"""Who uses the slots, in words and in JSON."""

from collections.abc import Mapping
from typing import Any

from zonal_ri.accounting.owners import Launcher
from zonal_ri.accounting.slot_savings import Tag
from zonal_ri.accounting.users import NOT_RECORDED, OTHERS, UNOWNED, Use, User
from zonal_ri.cli.tables import print_table

_KINDS = {
    Launcher.KARPENTER: "NodePool",
    Launcher.NODE_GROUP: "Node group",
    Launcher.PARALLELCLUSTER: "ParallelCluster",
    Launcher.AUTO_SCALING: "Auto Scaling group",
    UNOWNED: "Unowned",
    OTHERS: "Smaller owners",
    NOT_RECORDED: "Not recorded",
}

Users = Mapping[User, Use]


def kind_in_words(user: User) -> str:
    return _KINDS.get(user.kind, user.kind)


def owner_in_words(user: User) -> str:
    words = " ".join(filter(None, (kind_in_words(user), user.name)))
    return f"{words} in {user.cluster}" if user.cluster else words


def tag_in_words(tag: Tag) -> str:
    if tag.key is None:
        return "Not recorded"
    return f"No {tag.key} tag" if tag.value is None else f"{tag.key}={tag.value}"


def owner_fields(user: User) -> dict[str, Any]:
    return {"kind": user.kind, "name": user.name, "cluster": user.cluster}


def tag_fields(tag: Tag) -> dict[str, Any]:
    return {"tag": tag.key, "value": tag.value}


def users_fields(users: Users) -> list[dict[str, Any]]:
    return [
        owner_fields(user) | tag_fields(Tag(user.tag, user.value)) | {"instances": use.total}
        for user, use in _largest_first(users)
    ]


def print_users(pools: Mapping[str, Users], *, in_a_pipe_too: bool = False) -> None:
    """Each pool's name, with its owners under it."""
    tag = next((user.tag for users in pools.values() for user in users if user.tag), None)
    rows: list[list[object]] = []
    for name, users in pools.items():
        if users:
            rows.append([name, "", ""])
        rows += [[f"  {owner_in_words(user)}", use.total, user.value] for user, use in _largest_first(users)]
    headers = ["Pool, and who fills it", ">Instances", f"Tag {tag}"]
    shown = len(headers) if tag else -1
    print_table(headers[:shown], [row[:shown] for row in rows], in_a_pipe_too=in_a_pipe_too)


def _largest_first(users: Users) -> list[tuple[User, Use]]:
    return sorted(users.items(), key=lambda each: (-each[1].total, each[0].order))
