"""Every check, run side by side under one deadline."""

import time
from collections.abc import Callable
from functools import partial
from threading import Thread

from zonal_ri.doctor import access, cluster, commitments, count, events, ledger, nodepools, rbac, stack, sync
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Check, Finding, Findings, unknown
from zonal_ri.doctor.readings import Deadline, NotReadError
from zonal_ri.inputs.interface import Inputs

# A check whose read ran out of time has this long to say which read it was.
_GRACE_SECONDS = 0.3


def checks_of(view: AwsView, kubernetes: ClusterView, inputs: Inputs) -> dict[str, Callable[[], Findings]]:
    """By id, in the order in which a fault in one shows in the next."""
    its_stack = view.reading("the stack", partial(stack.find_stack, view))
    return {
        "credentials": partial(access.credentials, view),
        "rights": partial(access.rights, view),
        "ledger": partial(ledger.ledger, view),
        "count": partial(count.count, view),
        "rules": partial(stack.rules, view, its_stack),
        "events": partial(events.events, view, its_stack),
        "dead-letters": partial(stack.dead_letters, view, its_stack),
        "cloudtrail": partial(events.cloudtrail, view),
        "ris": partial(count.ris, view),
        "commitments": partial(commitments.commitments, view, kubernetes, inputs),
        "cluster": partial(cluster.connection, kubernetes),
        "cluster-name": partial(cluster.name, view, kubernetes),
        "karpenter": partial(cluster.karpenter, kubernetes),
        "sync": partial(sync.deployment, view, kubernetes),
        "sync-role": partial(access.sync_role, view, kubernetes),
        "rbac": partial(rbac.rbac, kubernetes),
        "leader": partial(sync.leader, kubernetes),
        "watchdog": partial(sync.watchdog, kubernetes),
        "nodepools": partial(nodepools.nodepools, view, kubernetes, inputs),
    }


def run(checks: dict[str, Callable[[], Findings]], deadline: Deadline) -> list[Check]:
    found: dict[str, list[Finding]] = {name: [] for name in checks}
    threads = {
        name: Thread(target=_collect, args=(check, found[name]), name="doctor", daemon=True)
        for name, check in checks.items()
    }
    for thread in threads.values():
        thread.start()
    end = time.monotonic() + deadline.left + _GRACE_SECONDS
    for thread in threads.values():
        thread.join(max(0, end - time.monotonic()))
    late = unknown(f"The check did not finish within {deadline.seconds:g} s", "Pass --timeout 1m")
    return [Check(name, [*found[name], late] if threads[name].is_alive() else found[name]) for name in checks]


def _collect(check: Callable[[], Findings], findings: list[Finding]) -> None:
    try:
        for finding in check():
            findings.append(finding)
    except NotReadError as error:
        findings.append(error.finding)
    except Exception as error:  # an answer of a shape that we did not foresee spoils only its own check
        saw = f"The check met something that it did not expect: {type(error).__name__}: {error}"
        findings.append(unknown(saw, "Report this, with the output of -o json"))
