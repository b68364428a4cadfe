"""How many slots each taker may use now, and why no more. It has no I/O and no clock.

    takers.py    who wants slots, as any scheduler could describe them
    rooms.py     what each pool or allowance has left for one cluster
    races.py     which launches lose when too many were made
    ending.py    commitments that are about to end
    shares.py    each taker's share of its room, within its group's limits
    runs.py      the pools, for a run of moves that makes its own launches

Start with `allot`, in shares.py.
"""
