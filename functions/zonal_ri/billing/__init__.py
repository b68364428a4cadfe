"""AWS's own bill: what it says, whether our rules agree with it, and which RIs to renew.

Reading it:

    deliveries.py   which files make up each month, once
    query.py        the one query, and each format's names for its columns
    engine.py       runs it on DuckDB
    athena.py       runs it on Athena
    lines.py        its rows, in our words
    commitments.py  each RI and plan, as billed
    report.py       all of that as one value

Using it:

    repricing.py    an hour's usage, put through pricing/
    audit.py        where that differs from the bill
    pool_days.py    the ledger's history beside the bill
    holdings.py     the Zonal RIs to advise on
    offers.py       what an RI would cost now
    worth.py        what a pool's slots would save, going by recent use
    whole_bill.py   the same, where other commitments bear on it
    renewals.py     which to renew, to let lapse and to move
    aws_commands.py the commands that would do so
"""
