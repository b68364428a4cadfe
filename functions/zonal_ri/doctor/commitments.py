"""Which accounts and commitments can be read. A move waits while any that could bear on it is unread."""

from dataclasses import replace
from functools import partial

from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.accounting.organization import Organization
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Findings, counted, failed, ok, some, warning
from zonal_ri.doctor.readings import NotReadError
from zonal_ri.errors import ConfigurationError, InputError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.options import NO_OPTIONS

_SECONDS_FOR_SYNCS_FLAGS = 3  # a cluster that hangs must leave time to read the accounts
_SLOW = "Pass --timeout 2m. Many accounts take longer, and so does the first read of a plan's rates"
_IN_THE_CHART = "The chart has commitments.read=organization and commitments.noSharing"


def commitments(view: AwsView, cluster: ClusterView, inputs: Inputs) -> Findings:
    view.caller()
    install = cluster.install.if_known(_SECONDS_FOR_SYNCS_FLAGS)
    if install and inputs.options == NO_OPTIONS:
        inputs = replace(inputs, options=install.commitments)
    try:
        found, not_seen = view.reading("the accounts", partial(_read, inputs), _SLOW)()
    except NotReadError as unread:
        if not isinstance(unread.error, InputError | ConfigurationError):
            raise
        yield failed(str(unread), "Correct that flag, here or in sync's Deployment")
        return

    regional = sum(not ri.zonal for account in found.accounts for ri in account.ris)
    yield ok(
        f"Read {counted(len(found.accounts), 'account')}, with {counted(regional, 'regional RI')}, "
        f"{counted(len(found.plans), 'Savings Plan')} and "
        f"{counted(len(found.capacity_reservations), 'Capacity Reservation')}"
    )
    if found.unread:
        yield warning(
            f"Unread: {some((f'{each.name}: {each.reason}' for each in found.unread), '; ', most=3)}",
            "Give the role and the rights of docs/accounts.md. Until then, moves that could raise the bill "
            "wait",
        )
    for each in not_seen:
        saw = f"Moves that could raise the bill wait, because {each.kind} were not read"
        if each.remedy == inputs.reading.left_out.failure:
            yield warning(f"{saw}: {each.remedy}", "Attach the stack's ReaderPolicyArn")
        else:
            yield warning(saw, f"For sync and for doctor, {each.remedy}. {_IN_THE_CHART}")
    if install and len(found.accounts) > 1 and install.commitments == NO_OPTIONS:
        yield warning(
            "But sync reads only its own account, so its moves wait",
            f"Give sync the same flags. {_IN_THE_CHART}",
        )


def _read(inputs: Inputs) -> tuple[Organization, tuple[NotSeen, ...]]:
    """Without prices, which take dozens of calls."""
    return inputs.options.organization_in(inputs.reading), inputs.not_seen
