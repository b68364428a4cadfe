"""One steered move, the same for `sync --consolidate` and `consolidate --apply`.

    checked ──► recorded ──► launched ──► checked again ──► begun: pods are evicted ──► done
                   │            ├──► missed: a new node did not start
                   └────────────┴───────────────┴──────────────┴──► cancelled

However it ends, its marks stay until undo.py takes them off.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.moves.history import Entry, Outcome, owner_of
from zonal_ri.karpenter.moves.record import Record
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.drain import Drain
from zonal_ri.karpenter.moves.steering.launch import NotLaunchedError, launch_nodes
from zonal_ri.karpenter.moves.steering.recheck import rechecked, why_over_budget
from zonal_ri.karpenter.moves.steering.session import (
    ChangedError,
    OvertakenError,
    Session,
    TimedOutError,
    Waiting,
)
from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube.shared_budgets import family_of


@dataclass(frozen=True, kw_only=True)
class Steerer:
    session: Session
    record: Record
    settings: Settings
    look: Callable[[], View]  # at the cluster and the ledger, as they are now

    def steps(self, move: Move, planned_on: View, nodes: dict[str, str]) -> Waiting:
        """Raises ChangedError at once, with nothing written, if the move no longer holds.

        `nodes` has the real name of each new node of the plan's earlier moves, and gains those of this one.
        """
        view = self.look()
        current = rechecked(move, planned_on, nodes, view, self.settings)

        def checked_again() -> tuple[Move, View]:
            later = self.look()
            return rechecked(move, planned_on, nodes, later, self.settings), later

        return self._make(current, view, nodes, checked_again)

    def _make(
        self, move: Move, view: View, nodes: dict[str, str], checked_again: Callable[[], tuple[Move, View]]
    ) -> Waiting:
        session = self.session
        entry = _entry(move, view)
        session.require_lease()
        self.record.add(entry)
        self.record.announcer.started(entry)
        try:
            if any(not new.reuses for new in move.launch):
                for name in move.remove:  # a pod that landed during the launch would cancel the move
                    session.mark(name, marks.avoided)
                for name in sorted(view.cluster.nodes.keys() & set(move.pods.values())):
                    session.mark(name, marks.held)  # or Karpenter could remove it meanwhile
                yield from launch_nodes(session, move, view, nodes)
                yield from session.wait(partial(self._budget_in_use, move))
                # A launch takes minutes, and until the first eviction the move can still be dropped.
                move, view = checked_again()
            self.record.note_begun(entry)
            yield from Drain(session, move, view, unattended=self.settings.unattended).run()
        except ZonalRiError as error:
            if session.may_write():
                never_started = isinstance(error, TimedOutError) and not entry.begun
                failed_to_launch = never_started or isinstance(error, NotLaunchedError)
                entry.by_chance = isinstance(error, ChangedError | OvertakenError) and not failed_to_launch
                self.record.end(entry, Outcome.MISSED if failed_to_launch else Outcome.CANCELLED, str(error))
            raise
        nodes.update({new.name: new.reuses for new in move.launch if new.reuses})
        self.record.end(entry, Outcome.DONE, "its pods have moved")

    def _budget_in_use(self, move: Move) -> str | None:
        """Karpenter may have begun a disruption or a launch meanwhile. A freeze will not end so soon."""
        cluster = self.session.state.cluster()
        over = why_over_budget(move, move.deleted, cluster, self.session.clock())
        is_passing = any(node.leaving or not node.ready for node in cluster.nodes.values())
        return f"other disruptions to end: {over}" if over and is_passing else None


def slots_filled_by(move: Move) -> Counter[str]:
    """By pool id. A node that is reused has its slot already."""
    return Counter(new.pool_id for new in move.launch if new.pool_id and not new.reuses)


def _entry(move: Move, view: View) -> Entry:
    cluster = view.cluster
    first, *others = (*move.deleted, *filter(None, [move.reused]))
    claim = next(claim for claim in view.node_claims if claim.node_name == first)
    evicted = set(move.evicted)
    pods = [pod for name in move.remove for pod in cluster.pods_on[name] if pod.key in evicted]
    return Entry(
        node=first,
        others=others,
        node_claim=claim.name,
        node_claim_uid=claim.metadata.uid or "",
        original=family_of(cluster.manifests.nodepools, claim.nodepool or ""),
        slots=slots_filled_by(move),
        offerings=sorted({new.offering for new in move.launch if not new.reuses}),
        hourly_saving=move.hourly_saving,
        pods=len(pods),
        owners=sorted(map(owner_of, pods)),
        started_at=view.now,
        steered=True,
    )
