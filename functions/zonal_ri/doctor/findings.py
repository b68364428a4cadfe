"""What a check says, and the words that several checks share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

_MOST_NAMED = 5
_UNITS = (("days", timedelta(days=1)), ("hours", timedelta(hours=1)), ("minutes", timedelta(minutes=1)))


class Status(StrEnum):
    """From the best to the worst."""

    OK = "ok"
    UNKNOWN = "unknown"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    status: Status
    saw: str
    fix: str | None = None
    cause: str | None = None  # the error behind it, which other checks may have met too


Findings = Iterator[Finding]


@dataclass(frozen=True)
class Check:
    id: str
    findings: Sequence[Finding]

    @property
    def status(self) -> Status:
        return max((finding.status for finding in self.findings), key=list(Status).index)

    @property
    def message(self) -> str:
        return " ".join(finding.saw for finding in self.findings)

    @property
    def fix(self) -> str | None:
        return " ".join(dict.fromkeys(finding.fix for finding in self.findings if finding.fix)) or None


def ok(saw: str) -> Finding:
    return Finding(Status.OK, sentence(saw))


def unknown(saw: str, fix: str, *, cause: str | None = None) -> Finding:
    return Finding(Status.UNKNOWN, sentence(saw), sentence(fix), cause)


def warning(saw: str, fix: str) -> Finding:
    return Finding(Status.WARNING, sentence(saw), sentence(fix))


def failed(saw: str, fix: str, *, cause: str | None = None) -> Finding:
    return Finding(Status.FAILED, sentence(saw), sentence(fix), cause)


def sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some(names: Iterable[str], separator: str = ", ", most: int = _MOST_NAMED) -> str:
    """The first few, so that a fault in 100 pools is still one paragraph."""
    listed = list(dict.fromkeys(names))
    rest = [f"and {len(listed) - most:,} more"] if len(listed) > most else []
    return separator.join(listed[:most] + rest)


def span(duration: timedelta) -> str:
    for name, unit in _UNITS:
        if duration >= 2 * unit:
            return f"{duration // unit:,} {name}"
    return f"{max(0, duration.total_seconds()):.0f} s"
