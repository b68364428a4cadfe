"""A command's options, turned into the inputs and the cluster that it reads."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from zonal_ri.cli.options import needs_extra
from zonal_ri.cli.streams import note
from zonal_ri.errors import InputError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.opening import choose_inputs
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


def open_inputs(
    files: list[str] | None = None,
    *,
    table: str | None = None,
    at: str | None = None,
    region: str | None = None,
    commitments: CommitmentOptions = NO_OPTIONS,
) -> Inputs:
    if at and not files:
        raise InputError("--at sets the clock for files, and no -f was given")
    now = _parse_time(at) if at else datetime.now(UTC)
    return choose_inputs(files or [], commitments, table=table, region=region, now=now, note=note)


def open_cluster(kubeconfig: str | None, context: str | None) -> "Kube":
    with needs_extra("karpenter"):
        from zonal_ri.kube.client import Kube
    kube = Kube(kubeconfig, context)
    note(f"Using the cluster at {kube.server}")
    return kube


def _parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--at {text}: not an ISO 8601 time, such as 2026-07-01T12:00:00Z") from None
    if not 1970 < time.year < 9000:
        raise InputError(f"--at {text}: the year is out of range")
    return time if time.tzinfo else time.replace(tzinfo=UTC)
