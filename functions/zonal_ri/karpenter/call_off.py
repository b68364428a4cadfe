"""What it takes to call off a launch whose slot was taken. capacity/races.py says which those are."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.times import Clock
from zonal_ri.capacity.rooms import claim_id
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.survey import Survey
from zonal_ri.karpenter.takers import Races, may_be_called_off
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.objects import parse_node_claim
from zonal_ri.kube.schema import Manifest
from zonal_ri.kube.state import ClusterState
from zonal_ri.ledger.client import Ledger

# A claim is released once the ledger counts its instance. This is how long it outlives a sync that is killed.
_CLAIM_TTL = timedelta(minutes=2)
_RETRY_CLAIMING_AFTER = timedelta(seconds=30)  # a ledger that is down must not slow every pass


class Referee:
    """Follows launches from one pass to the next. Without a `ledger` they take no claims."""

    def __init__(self, state: ClusterState, clock: Clock, ledger: Ledger | None) -> None:
        self._state = state
        self._clock = clock
        self._ledger = ledger
        # Each of these is by NodeClaim name.
        self._undecided_since: dict[str, datetime] = {}
        self._answers: dict[str, Claim | None] = {}
        self._open: dict[str, Claim] = {}
        self._too_late: set[str] = set()
        self._refusal: tuple[datetime, str] | None = None

    def races(self) -> Races:
        now = self._clock()
        return Races(
            undecided_for={name: now - since for name, since in self._undecided_since.items()},
            had_claim=frozenset(name for name, claim in self._answers.items() if claim),
            too_late=frozenset(self._too_late),
        )

    def follow(self, survey: Survey) -> Iterator[str]:
        """Yields a note while the ledger refuses claims."""
        now = self._clock()
        verdicts = survey.capacity.verdicts
        self._undecided_since = {name: self._undecided_since.get(name, now) for name in verdicts.undecided}
        launches = {launch.id for taker in survey.takers.values() for launch in taker.launches}
        self._answers = {name: claim for name, claim in self._answers.items() if name in launches}
        self._too_late.intersection_update(claim.name for claim in survey.facts.objects.node_claims)
        if self._ledger and not (self._refusal and now - self._refusal[0] < _RETRY_CLAIMING_AFTER):
            try:
                self._keep_claims(self._ledger, survey.facts.cluster or "", verdicts.uncounted)
            except ZonalRiError as error:
                self._refusal = (now, str(error))
        if self._refusal:
            yield f"launches take no claims, so two clusters that race may both give way: {self._refusal[1]}"

    def still_without_work(self, name: str) -> Manifest | None:
        """The NodeClaim as the API server has it now, unless it is too late to call it off."""
        manifest = self._state.kube.get("NodeClaim", name)
        if manifest is None or not may_be_called_off(claim := parse_node_claim(manifest)):
            return None
        node = self._state.node_of(claim, afresh=False)
        if node and (self._is_open(node, claim) or self._state.has_work(node)):
            self._too_late.add(name)
            return None
        return manifest

    def _is_open(self, name: str, claim: NodeClaim) -> bool:
        """Whether its pods could land at any moment. One that landed after the deletion would be evicted."""
        node = next((each for each in self._state.nodes() if each.name == name), None)
        if node is None:
            return True
        kept_off = any(taint.repels and taint not in claim.spec.taints for taint in node.spec.taints)
        has_its_devices = all(
            node.status.allocatable.get(each) for each in claim.requests if claim.requests[each]
        )
        return has_its_devices and not kept_off

    def _keep_claims(self, ledger: Ledger, cluster: str, uncounted: dict[str, str]) -> None:
        """Karpenter cannot tag an instance with its claim, so until the release it holds two slots."""
        for name in self._open.keys() - uncounted.keys():
            ledger.release(self._open.pop(name))
        for name, pool_id in uncounted.items():
            if name not in self._answers:
                claim = ledger.claim(pool_id, claim_id(cluster, name), _CLAIM_TTL, holder="sync")
                self._answers[name] = claim
                self._refusal = None
                if claim:
                    self._open[name] = claim
