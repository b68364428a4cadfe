"""Documents by listing name, each with its source, and the records that they hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TypeVar

from zonal_ri.accounting.instances import ENDED, Instance
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.errors import InputError
from zonal_ri.inventory import records
from zonal_ri.inventory.validation import Document

T = TypeVar("T")

# A source is a file or a call, and is only for messages.
Documents = Mapping[str, Sequence[tuple[str, Document]]]


class Listings:
    documents: Documents

    def has(self, kind: str) -> bool:
        return bool(self.documents.get(kind))

    def first_file(self, kind: str) -> str:
        """The first file that holds this kind, to name in a message."""
        source, _ = self.documents[kind][0]
        return source

    def parse(self, kind: str, parser: Callable[[Document], Iterable[T]]) -> list[T]:
        """What `parser` finds in every document of one kind. An InputError gains the file's name."""
        parsed: list[T] = []
        for source, document in self.documents.get(kind, ()):
            with naming(source):
                parsed += parser(document)
        return parsed

    def instances(self, *, live: bool = False) -> list[Instance]:
        """Each instance once. If two records disagree, see `_precedence`."""
        found = self.parse("Reservations", partial(records.instances, live=live))
        found.sort(key=lambda instance: (instance.id, _precedence(instance)))
        return list({instance.id: instance for instance in found}.values())

    def reserved_instances(self, *, live: bool = False) -> list[ReservedInstance]:
        """Each RI once. If two records disagree, the one that offers less sorts last, and is kept."""
        found = self.parse("ReservedInstances", partial(records.reserved_instances, live=live))
        found.sort(key=lambda ri: (ri.state == "active", ri.end, ri.count), reverse=True)
        return list({ri.id: ri for ri in found}.values())

    def modifications(self, *, live: bool = False) -> list[Modification]:
        return self.parse("ReservedInstancesModifications", partial(records.modifications, live=live))

    def zone_ids(self) -> dict[str, str]:
        return dict(self.parse("AvailabilityZones", lambda document: records.zone_ids(document).items()))


def _precedence(instance: Instance) -> tuple[bool, datetime, bool, str]:
    """Of two records of one instance, the one with the higher value is kept.

    That is the newer one where this can be proved: termination is final, and a restart renews the launch
    time. Otherwise it is the one that fills a slot, so that a slot is never wrongly called free.
    """
    return instance.state in ENDED, instance.launched_at, instance.billed, instance.state


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Puts the file's name before any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
