"""The one place that chooses between files and AWS."""

import logging
import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import load
from zonal_ri.inputs.documents.folders import RIS, Folders
from zonal_ri.inputs.from_aws import AwsInputs
from zonal_ri.inputs.from_files import FileInputs, OfflineInputs
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.options import CommitmentOptions

_log = logging.getLogger("zonal_ri")


def choose_inputs(
    files: Iterable[str],
    options: CommitmentOptions,
    *,
    table: str | None = None,
    region: str | None,
    now: datetime,
    note: Callable[[str], None],
) -> Inputs:
    exports = load(files)
    for line in dict.fromkeys(exports.warnings):
        note(f"warning: {line}")
    folders = Folders(exports)
    kind: type[Inputs] = AwsInputs
    if file := folders.first_file_of_bill:
        if options.live_flag:
            raise InputError(
                f"{options.live_flag} reads from AWS, but {file} is an export of the same facts: "
                "leave one of them out"
            )
        kind, table = (OfflineInputs, None) if exports.has(RIS) else (FileInputs, table)
    return kind(
        exports=exports, folders=folders, options=options, table=table, region=region, now=now, note=note
    )


def read_commitments(
    *paths: str | os.PathLike[str],
    region: str | None = None,
    organization: bool = False,
    role: str | None = None,
    no_sharing: Iterable[str] = (),
    compute_plans_elsewhere: float | None = None,
    account: str | None = None,
    now: datetime | None = None,
) -> Commitments:
    """For `place` and `consolidate`: from exports or, with no path, from AWS.

    The keywords are the commands' flags, and `now` is the clock for files.
    """
    options = CommitmentOptions(
        organization=organization,
        role=role,
        own=not paths,
        not_sharing=frozenset([no_sharing] if isinstance(no_sharing, str) else no_sharing),
        compute_plans_elsewhere=compute_plans_elsewhere,
        account=account,
    )
    now = now or datetime.now(UTC)
    inputs = choose_inputs(map(str, paths), options, region=region, now=now, note=_log.info)
    if paths and not isinstance(inputs, FileInputs):
        raise InputError("the files hold no RIs, Savings Plans or Capacity Reservations")
    return inputs.commitments
