"""How many slots each taker may use now, and why no more. It has no I/O and no clock.

takers.py    who wants slots, as any scheduler could describe them
rooms.py     what each pool or allowance has left for one cluster
shares.py    each taker's share of its room, within its group's limits
races.py     which launches lose when too many were made
ending.py    commitments that are about to end
"""
