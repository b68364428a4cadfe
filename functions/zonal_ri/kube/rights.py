"""One thing that RBAC allows or refuses."""

from typing import NamedTuple


class Right(NamedTuple):
    """With no name or namespace, it is the right over all of them."""

    verb: str
    kind: str
    subresource: str = ""
    name: str = ""
    namespace: str = ""

    @property
    def subject(self) -> str:
        kind = f"{self.kind}/{self.subresource}" if self.subresource else self.kind
        return f"{kind} {self.namespace}/{self.name}" if self.name else kind
