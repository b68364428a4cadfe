"""What the AWS CLI and kubectl wrote, sorted by content."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from zonal_ri.collector import collector_paused
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import files, limits
from zonal_ri.inventory.commitment_records import ACCOUNTS, CALLER, CAPACITY_RESERVATIONS, PLANS, RATES
from zonal_ri.inventory.listings import Listings, naming
from zonal_ri.inventory.validation import Document

STANDARD_INPUT = "standard input"
LISTINGS = (
    "ReservedInstances",
    "ReservedInstancesModifications",
    "ReservedInstancesOfferings",
    "Reservations",
    "AvailabilityZones",
    "InstanceTypes",
    "InstanceTypeOfferings",
    "SpotPriceHistory",
    "PriceList",
    PLANS,
    RATES,
    CAPACITY_RESERVATIONS,
    ACCOUNTS,
)
KINDS = (
    "CSINode",
    "CapacityBuffer",
    "DaemonSet",
    "EC2NodeClass",
    "Node",
    "NodeClaim",
    "NodeClass",
    "NodeOverlay",
    "NodePool",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "PodTemplate",
)


@dataclass
class Exports(Listings):
    """Documents by listing name or Kubernetes kind, each with the file that it came from."""

    documents: defaultdict[str, list[tuple[str, Document]]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)

    def add(self, source: str, document: Any) -> bool:
        """Take in a document, or a list of them. False if it is of no kind that we know."""
        if isinstance(document, list):
            recognised = [self.add(source, member) for member in document]
            return all(recognised)
        if not isinstance(document, dict):
            return False
        kind = document.get("kind")
        if isinstance(kind, str) and kind.endswith("List") and "items" in document:
            return self._add_list(source, kind, document)
        if isinstance(kind, str) and isinstance(document.get("items"), list):
            # To ignore it would lose every object in it, and `consolidate` would turn to the live cluster.
            raise InputError(f"kind {kind!r:.60} has items, but is not a list; is it List?")
        if isinstance(kind, str):
            self.documents[kind].append((source, document))
            return True
        listings = [name for name in LISTINGS if name in document]
        if document.keys() >= {"Account", "Arn"}:
            listings.append(CALLER)
        for name in listings:
            self.documents[name].append((source, document))
        return bool(listings)

    def _add_list(self, source: str, kind: str, document: Document) -> bool:
        metadata = document.get("metadata")
        if isinstance(metadata, dict) and metadata.get("continue"):
            raise InputError("only one page of a Kubernetes list (it has a continue token)")
        items = document["items"] or []
        if kind != "List" and isinstance(items, list):
            # In a typed list, such as a PodList, the API server leaves the kind off each item.
            item_kind = kind.removesuffix("List")
            items = [{"kind": item_kind, **item} if isinstance(item, dict) else item for item in items]
        return self.add(source, items)


@collector_paused()
def load(paths: Iterable[str]) -> Exports:
    """From files, folders or `-`. An unrecognised file is an error, but in a folder only a warning."""
    exports = Exports()
    for given in dict.fromkeys(paths):
        for path in files.expand(given):
            source = STANDARD_INPUT if path == "-" else path
            with naming(source):
                if exports.add(source, files.read(path)):
                    continue
                problem = "not unedited output of the AWS CLI or kubectl, or of a command that is not needed"
                if path == given:
                    raise InputError(problem)
                exports.warnings.append(f"{source}: ignored: {problem}")
    exports.warnings += check_pages(exports)
    _check_kinds(exports)
    return exports


def of(documents: Iterable[Document]) -> Exports:
    """From a program's own dicts."""
    exports = Exports()
    listed = list(documents)
    limits.check_depth(listed)
    if not exports.add("the manifests", listed):
        raise InputError("each manifest must be a dict with a kind")
    return exports


def _check_kinds(exports: Exports) -> None:
    """Other kinds are ignored quietly, but one of ours that is misspelt must not just vanish."""
    known = {kind.lower(): kind for kind in KINDS}
    for kind in sorted(exports.documents.keys() - {*KINDS}):
        spelling = normalize("NFKC", kind[:50]).lower()
        if similar := get_close_matches(spelling, known, n=1, cutoff=0.8):
            exports.warnings.append(
                f"{exports.first_file(kind)}: kind {kind} is ignored; is it {known[similar[0]]}?"
            )


def check_pages(listings: Listings) -> list[str]:
    """Only a listing's last page has no token. Without that page it is incomplete. Returns warnings."""
    warnings = []
    for name in LISTINGS:
        pages = listings.documents.get(name, [])
        token = "nextToken" if name in (PLANS, RATES) else "NextToken"
        unfinished = [source for source, page in pages if page.get(token)]
        if name == RATES:
            # Each plan's last page is looked for when it is read. One file of pages is what a loop writes.
            last_pages = {source for source, page in pages if not page.get(token)}
            unfinished = [source for source in unfinished if source not in last_pages] if last_pages else []
        elif unfinished and len(unfinished) == len(pages):
            remedy = "export it again without --max-items or --no-paginate"
            if name == PLANS:
                remedy = "export the other pages with --next-token"
            raise InputError(f"{unfinished[-1]}: only one page of a listing (it has a {token}); {remedy}")
        if unfinished:
            warnings.append(f"{unfinished[0]}: {name} came in pages; a missing page cannot be detected")
    return warnings
