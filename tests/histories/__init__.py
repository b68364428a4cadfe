"""Seeded histories of whole clusters, each played with us and without us on the stand-in for Karpenter.

    script.py       what a seed stands for: NodePools, RIs, and what happens when
    playing.py      one run of a script, with the real sync, refill and watchdog
    referee.py      what is watched during a run, and what counts as a fault
    verdict.py      the two runs of a seed, compared
    safeguards.py   each safeguard switched off, which some history must notice

`python3 run.py histories` plays 1,000, and prints what they came to.
"""
