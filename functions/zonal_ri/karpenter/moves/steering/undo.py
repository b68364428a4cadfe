"""Takes steered moves' marks off the cluster, and removes its spare nodes. It evicts no pod."""

from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.state import ClusterState


def undo_leftovers(state: ClusterState, *, dry_run: bool) -> list[str]:
    """What it did, or would do, a line each. It is safe to repeat, and to kill.

    It does not take the Lease for moves. The caller must hold that, or this could undo a move under way.
    """
    kube = state.kube
    node_claims = state.node_claims_afresh(readable_only=True)  # we can read whatever we have launched
    lines = []
    going = {claim.node_name for claim in node_claims if claim.deleting}
    for claim in node_claims:
        if claim.deleting or not claim.marked_by_apply:
            continue
        name = claim.name
        if marks.LAUNCHED in claim.metadata.annotations and _is_spare(state, claim, dry_run=dry_run):
            lines.append(f"{'would delete' if dry_run else 'deleted'} the spare NodeClaim {name}")
            going.add(state.node_of(claim, afresh=True))
            if not dry_run:
                marks.delete_node_claim(kube, name)
        else:
            lines.append(_unmark(state, "NodeClaim", name, dry_run=dry_run))

    for node in kube.list("Node"):
        name = node["metadata"]["name"]
        # A node that Karpenter is about to remove keeps its taint, so that no pod lands on it meanwhile.
        if marks.is_marked(node) and name not in going:
            lines.append(_unmark(state, "Node", name, dry_run=dry_run))
    return lines


def _is_spare(state: ClusterState, claim: NodeClaim, *, dry_run: bool) -> bool:
    node = state.node_of(claim, afresh=True)
    if node is None:
        return True
    if state.has_work(node):
        return False
    if dry_run:
        return True
    # A pod can land at any moment, so the answer holds only once the node is closed.
    marks.change(state.kube, "Node", node, marks.closed)
    return not state.has_work(node)


def _unmark(state: ClusterState, kind: str, name: str, *, dry_run: bool) -> str:
    if dry_run:
        return f"would take the marks of a move off {kind} {name}"
    marks.change(state.kube, kind, name, marks.unmarked)
    return f"took the marks of a move off {kind} {name}"
