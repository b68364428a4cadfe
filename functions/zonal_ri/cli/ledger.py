"""Opens the ledger for a command that needs nothing else, and so should import nothing else."""

from zonal_ri import aws
from zonal_ri.errors import InputError
from zonal_ri.ledger.client import Ledger


def open_ledger(table: str | None, region: str | None) -> Ledger:
    if not table:
        raise InputError("no ledger table: pass --table, or set ZONAL_RI_TABLE")
    return Ledger(table, client=aws.client("dynamodb", aws.IMPATIENT, region=region))
