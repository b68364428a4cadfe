"""YAML as the values that JSON would give.

They are built straight from libyaml's events. `yaml.load` first builds a tree of nodes with their positions,
which takes many times the memory of the values, and it puts no bound on nesting or on aliases.

No other library will do. ruamel.yaml, yaml-rs and py-yaml12 read YAML 1.2, where `yes` and `0755` do not mean
what they do to Kubernetes. ryaml and rapidyaml keep the last of two equal keys, and so lose half of a file.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import limits

_STANDARD = "tag:yaml.org,2002:"
_MAPPING_TAG = f"{_STANDARD}map"
_SEQUENCE_TAG = f"{_STANDARD}seq"
_UNTAGGED = (None, "!")
_CONVERTED = ("null", "bool", "int", "float")
_KEPT_AS_TEXT = ("str", "timestamp", "binary")
_HINTED_CHARACTERS = 100_000  # hints are for typed or pasted text, which is never longer


def parse(text: str) -> list[Any]:
    """Every document that is not empty."""
    try:
        return [document for document in _Reader(text).documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"invalid YAML at line {line}: {error.problem}{_hint(text, line)}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not JSON or YAML: {str(error).splitlines()[0]}") from None


def _hint(text: str, line: int) -> str:
    """The usual leftovers of copying and pasting, for which libyaml's message names no cause."""
    start = text[:_HINTED_CHARACTERS]
    if start.lstrip().startswith("//"):
        return "; neither JSON nor YAML has // comments"
    # A stray character often trips the parser only on the next line.
    for suspect in start.split("\n")[max(0, line - 2) : line]:
        if suspect.startswith("```"):
            return "; remove the Markdown fence"
        if suspect.lstrip(" ").startswith("\t"):
            return "; indent with spaces, not tabs"
        if "\N{NO-BREAK SPACE}" in suspect:
            return "; replace the no-break space on or above that line"
    return ""


class _Anchored(NamedTuple):
    """A value that aliases can name, and its size with its own aliases written out."""

    value: Any
    values: int
    characters: int


class _Reader:
    def __init__(self, text: str) -> None:
        self._loader: Any = yaml.CSafeLoader(text)
        self._event: Any = None
        self._anchors: dict[str, _Anchored | None] = {}  # None until the anchored value ends
        # The size of all that has been read, with aliases expanded.
        self._values = 0
        self._characters = 0
        # The part of that size that came from aliases, which is what the limits apply to.
        self._aliased_values = 0
        self._aliased_characters = 0
        # Keys and values repeat from object to object, so sharing them saves most of the time and memory.
        self._scalar = lru_cache(maxsize=2**16)(self._convert)

    def documents(self) -> Iterator[Any]:
        try:
            while self._advance() is not yaml.StreamEndEvent:
                if isinstance(self._event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    self._advance()
                    yield self._value(depth=1)
        except InputError as error:
            raise InputError(f"line {self._event.start_mark.line + 1}: {error}") from None

    def _advance(self) -> type:
        self._event = self._loader.get_event()
        return type(self._event)

    def _value(self, depth: int) -> Any:
        """The value that the current event begins."""
        event = self._event
        if event.anchor is None:
            return self._literal(depth)
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event.anchor)
        values_before = self._values
        characters_before = self._characters
        self._anchors[event.anchor] = None
        value = self._literal(depth)
        self._anchors[event.anchor] = _Anchored(
            value, values=self._values - values_before, characters=self._characters - characters_before
        )
        return value

    def _literal(self, depth: int) -> Any:
        """A scalar, sequence or mapping that is written in place, as opposed to an alias."""
        event = self._event
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value)
            return self._scalar(event.value, event.tag, not event.style)
        if depth > limits.MAX_DEPTH:
            raise InputError(limits.TOO_DEEP)
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        standard_tag = _MAPPING_TAG if is_mapping else _SEQUENCE_TAG
        if event.tag not in _UNTAGGED and event.tag != standard_tag:
            raise _unsupported(event.tag)
        return self._mapping(depth) if is_mapping else self._sequence(depth)

    def _sequence(self, depth: int) -> list[Any]:
        members = []
        while self._advance() is not yaml.SequenceEndEvent:
            members.append(self._value(depth + 1))
        return members

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merges = False
        while self._advance() is not yaml.MappingEndEvent:
            key = self._key(depth + 1)
            if key in mapping:  # if two exports were joined, keeping the last would lose one
                raise InputError(f"{key:.60} appears twice; separate documents with ---")
            if key == "<<":
                merges = not getattr(self._event, "style", None)  # in quotes, it is an ordinary key
            self._advance()
            mapping[key] = self._value(depth + 1)
        return _merged(mapping) if merges else mapping

    def _key(self, depth: int) -> str:
        """A key is always text, as in JSON, even where it looks like a number."""
        event = self._event
        key = self._value(depth)
        if isinstance(key, str):
            return key
        if not isinstance(event, yaml.ScalarEvent):
            raise InputError("a key must be text; is this a template that was not filled in?")
        return str(event.value)

    def _follow(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise InputError(f"the alias *{anchor:.60} has no anchor before it")
        anchored = self._anchors[anchor]
        if anchored is None:
            raise InputError(f"*{anchor:.60} is inside its own anchor, so the aliases never end")
        self._values += anchored.values
        self._characters += anchored.characters
        self._aliased_values += anchored.values
        self._aliased_characters += anchored.characters
        if self._aliased_values > limits.MAX_ALIASED_VALUES:
            raise InputError(f"the aliases stand for more than {limits.MAX_ALIASED_VALUES:,} values")
        if self._aliased_characters > limits.MAX_ALIASED_CHARACTERS:
            raise InputError(f"the aliases stand for more than {limits.MAX_ALIASED_CHARACTERS:,} characters")
        return anchored.value

    def _convert(self, text: str, tag: str | None, unquoted: bool) -> Any:
        if tag in _UNTAGGED:
            infer_type = unquoted and tag is None
            tag = self._loader.resolve(yaml.ScalarNode, text, (infer_type, False))
            # PyYAML would read 12:30 as a number in base 60. Kubernetes does not.
            if tag.removeprefix(_STANDARD) not in _CONVERTED or ":" in text:
                return text
        kind = str(tag).removeprefix(_STANDARD)
        if kind in _KEPT_AS_TEXT:
            return text
        is_standard = str(tag).startswith(_STANDARD)
        if not is_standard or kind not in _CONVERTED:
            raise _unsupported(str(tag))
        limits.check_number_length(text)
        try:
            return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(str(tag), text))
        except (ValueError, LookupError):
            raise InputError(f"{text!r:.60} is not a valid !!{kind}") from None


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    """The mapping with its `<<` applied. Its own keys win, and an earlier source wins over a later one."""
    sources = mapping.pop("<<")
    if not isinstance(sources, list):
        sources = [sources]
    merged: dict[str, Any] = {}
    for source in reversed(sources):
        if not isinstance(source, dict):
            raise InputError("<< merges a mapping, or a list of mappings")
        merged |= source
    return merged | mapping


def _unsupported(tag: str) -> InputError:
    return InputError(f"the YAML tag {tag.replace(_STANDARD, '!!'):.60} is not supported")
