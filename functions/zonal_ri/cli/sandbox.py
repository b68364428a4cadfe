import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zonal_ri.accounting.times import Clock
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import Files, Format, Host, Output, Port, needs_extra
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.streams import flush_results, note
from zonal_ri.errors import InputError
from zonal_ri.inputs.from_files import OfflineInputs
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.opening import choose_inputs
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.sandbox.bill_rows import BillFormat
from zonal_ri.sandbox.clock import LateClock
from zonal_ri.service.process import stop_signal

if TYPE_CHECKING:
    from zonal_ri.sandbox.exported import Exported
    from zonal_ri.sandbox.server import Sandbox

_SECONDS_BETWEEN_DELIVERIES = 0.5
_SECONDS_BETWEEN_SWEEPS = 60


@contextmanager
def open_sandbox(clock: Clock, host: str = "127.0.0.1", port: int = 0) -> Iterator["Sandbox"]:
    with needs_extra("demo"):
        from zonal_ri.sandbox.server import Sandbox, isolate

        isolate(os.environ, os.devnull)
        with Sandbox(clock, host, port) as opened:
            yield opened


def sandbox(
    files: Files = None,
    at: Annotated[
        str | None,
        typer.Option("--at", metavar="TIME", help="Shift the files' dates, so that now is this time."),
    ] = None,
    account: Annotated[
        str | None, typer.Option(metavar="ID", help="Which of the files' accounts has the ledger.")
    ] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the files' Regions.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 5566,
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="Also run the handlers here, to keep the ledger current.")
    ] = False,
    write_bill: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also write the sample accounts' bill, for audit and renewals."),
    ] = None,
    bill_format: Annotated[BillFormat, typer.Option(help="The format of that bill.")] = BillFormat.CUR2,
    output: Output = Format.TABLE,
) -> None:
    if write_bill and files:
        raise InputError("--write-bill is for the sample accounts, and -f replaces them: leave one out")
    if write_bill and write_bill.exists() and not _is_free_for_a_bill(write_bill):
        raise InputError(f"--write-bill {write_bill}: it holds other files, so choose a new folder")
    if (account or region) and not files:
        raise InputError("--account and --region choose among files, and no -f was given")
    inputs = open_inputs(files, at=at, region=region, commitments=CommitmentOptions(account=account))
    exported = _exported(inputs) if files else None
    clock = LateClock(timedelta())
    with stop_signal() as stop, open_sandbox(clock, host, port) as aws:
        from zonal_ri.sandbox.exported import load
        from zonal_ri.sandbox.pipeline import Pipeline
        from zonal_ri.sandbox.server import client_environment

        if exported:
            warn(load(aws, clock, exported, shift=clock() - inputs.now if at else timedelta()))
        else:
            _load_samples(aws, clock, with_a_past=reconcile)
        if write_bill:
            write_sample_bill(aws, write_bill, bill_format)
        pipeline = Pipeline(aws) if reconcile else None
        if pipeline:
            pipeline.show_as_a_stack()
            pipeline.sweep()
        if not host.startswith(("127.", "localhost")):
            note(f"warning: anyone who can reach {host} can use the sandbox: it checks no credentials")
        note("The sandbox is up; Ctrl-C stops it. To use it from another shell:")
        settings = client_environment(aws.url, aws.ec2.region)
        if output is Format.JSON:
            print_json(settings)
        else:
            for name, value in settings.items():
                say(f"export {name}={value}")
        flush_results()

        last_sweep = time.monotonic()
        while not stop.wait(_SECONDS_BETWEEN_DELIVERIES):
            if pipeline:
                pipeline.deliver()
                if time.monotonic() - last_sweep >= _SECONDS_BETWEEN_SWEEPS:
                    last_sweep = time.monotonic()
                    pipeline.sweep()


def _exported(inputs: Inputs) -> "Exported":
    """Every record is parsed here, so that a bad file is named now and not served."""
    with needs_extra("demo"):
        from zonal_ri.sandbox.exported import Exported

    if not isinstance(inputs, OfflineInputs):
        raise InputError("the files hold no RIs: add the output of aws ec2 describe-reserved-instances")
    inputs.snapshot()
    regions = sorted({account.region for account in inputs.organization.accounts if account.region})
    if inputs.region not in ([None, *regions] if len(regions) <= 1 else regions):
        raise InputError(f"the files are of {' and '.join(regions) or 'no Region'}: choose one with --region")
    region = inputs.region or min(regions, default=None)
    return Exported(
        accounts=[account for account in inputs.reading.accounts if account.region in (region, None)],
        home=inputs.home,
        region=region,
        everything=inputs.exports,
        catalog=inputs.catalog_files(),
    )


def _is_free_for_a_bill(folder: Path) -> bool:
    """An earlier bill of the sandbox's may be written over."""
    return folder.is_dir() and all(
        each.name.startswith("sandbox-") for each in folder.rglob("*") if each.is_file()
    )


def write_sample_bill(aws: "Sandbox", folder: Path, style: BillFormat) -> None:
    from zonal_ri.sandbox.past_bill import bill_of

    os.environ["AWS_ENDPOINT_URL"] = aws.url
    options = CommitmentOptions(organization=True)
    inputs = choose_inputs([], options, region=None, now=datetime.now(UTC), note=lambda line: None)
    for earlier in folder.rglob("sandbox-*"):
        earlier.unlink()
    bill_of(inputs.organization, inputs.now).deliver(folder, style)
    note(f"Wrote a made-up bill to {folder}")


def _load_samples(aws: "Sandbox", clock: LateClock, *, with_a_past: bool) -> None:
    from zonal_ri.sandbox import past
    from zonal_ri.sandbox.account import populate

    clock.behind = past.LENGTH
    populate(aws.organization)
    if with_a_past:
        past.replay(aws, clock)
    clock.behind = timedelta()
