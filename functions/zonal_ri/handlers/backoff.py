"""How long a queued event waits for EC2. The stack sizes the queue's redrive policy from this."""

from itertools import accumulate, count

_LONGEST = 30
_SPARE_RECEIVES = 5  # for real failures


def delay(receives: int) -> int:
    """Seconds until the next try."""
    return min(_LONGEST, 1 << min(receives, 10))


def receives_to_outlast(seconds: float) -> int:
    waited = enumerate(accumulate(map(delay, count(1))), start=2)
    return next(receives for receives, total in waited if total >= seconds) + _SPARE_RECEIVES
