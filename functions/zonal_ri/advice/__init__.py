"""What could be saved, and why some work is paid for. It changes nothing. docs/savings.md is the guide.

    situation.py  all that was read, and what was not
    savings.py    one figure, in parts
    outside.py    instances that Karpenter did not launch, and the slots that they could fill
    fixes.py      the commands and settings that would do it
    why_paid.py   one pod or node
    misses.py     what keeps a pod out of a pool

The rules are those of capacity/ and the planners, which karpenter/moves/preview.py asks.
"""
