"""One seed, with us beside without us."""

import io
from collections import Counter
from contextlib import redirect_stderr
from dataclasses import dataclass

from tests.histories.playing import Run
from tests.histories.referee import OUTLIVED, SYNC_WAS_DOWN
from tests.histories.script import script_of

# Why else a cluster may settle dearer.
MORE_PODS = "it runs pods that a limit keeps pending without us"
PACKING = "Karpenter packed its own nodes less well, and finds nothing to consolidate"

_ROUNDING = 1e-6


@dataclass
class Verdict:
    seed: int
    bill: float
    bill_without_us: float
    why_dearer: str | None
    overruns: Counter  # of a budget, that we could not have stopped, by cause
    faults: list[str]


def verdict_on(seed):
    script = script_of(seed)
    with redirect_stderr(io.StringIO()):  # the watchdogs' log
        alone = Run(script, with_us=False).play()
        run = Run(script, with_us=True).play()
        bill, pending, excused = run.cloud.bill(), run.pending(), run.referee.excused()
        overruns, faults = run.referee.beyond_our_reach.copy(), list(run.referee.faults)
        faults += run.referee.kept_though_paid_for()
        unhindered = run.bill_with_the_caps_closed()
        if unhindered < bill - _ROUNDING and run.pending() <= pending:
            faults.append(f"an open cap kept Karpenter from taking ${bill} down to ${unhindered}")

    has_limits = any(
        "limits" in each["spec"] for nodepools in script.nodepools.values() for each in nodepools
    )
    if pending and not has_limits:
        faults.append(f"{pending} pods are left pending")

    dearer_by = bill - alone.cloud.bill() - _ROUNDING
    why_dearer = None
    if dearer_by > excused.total():
        why_dearer = MORE_PODS if pending < alone.pending() else PACKING
    elif dearer_by > 0:
        why_dearer = OUTLIVED if dearer_by <= excused[OUTLIVED] else SYNC_WAS_DOWN
    return Verdict(seed, bill, alone.cloud.bill(), why_dearer, overruns, faults)
