"""Notes that can repeat for every NodePool and pool, and their summary."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

_MOST_OF_A_TOPIC = 3


class Note(str):
    """A line like any other, which also says what the lines of its kind are about."""

    topic: str
    is_minor: bool  # only --verbose shows it

    def __new__(cls, line: str, topic: str = "", *, is_minor: bool = False) -> Self:
        note = super().__new__(cls, line)
        note.topic = topic
        note.is_minor = is_minor
        return note


def held(name: str, doubt: str) -> Note:
    return Note(f"{name} is held at its own nodes: {doubt}", "generated NodePools are held")


def summarized(lines: Iterable[str]) -> list[str]:
    """A topic with many notes gets one line: their number, and the first of them."""
    by_topic = defaultdict(list)
    for line in dict.fromkeys(lines):
        if not isinstance(line, Note):
            by_topic[line].append(line)
        elif not line.is_minor:
            by_topic[line.topic].append(line)
    summary = []
    for topic, notes in by_topic.items():
        if len(notes) > _MOST_OF_A_TOPIC:
            summary.append(f"{len(notes):,} {topic} (--verbose lists them). The first: {notes[0]}")
        else:
            summary += notes
    return summary
