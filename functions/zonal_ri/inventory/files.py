"""Files, folders and standard input, as JSON or YAML documents."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from zonal_ri.errors import InputError

MAX_BYTES = 4 * 2**30
_MAX_DEPTH = 100
_MAX_ALIASED_NODES = 1_000_000
_SUFFIXES = {".json", ".yaml", ".yml"}
_SPACE = re.compile(r"\s*")


def expand(path: str) -> list[str]:
    """A folder stands for the JSON and YAML files in and below it, hidden ones aside."""
    root = Path(path)
    if path == "-" or not root.is_dir():
        return [path]
    found = [
        str(file)
        for file in sorted(root.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(root).parts)
    ]
    if not found:
        raise InputError(f"{path}: the folder holds no .json, .yaml or .yml file")
    return found


def read(path: str) -> list[Any]:
    """Every document in one file."""
    try:
        text = _text(path)
        documents = list(_json(text) if re.match(r"\s*[\[{]", text) else _yaml(text))
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from None
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 or UTF-16 text, or cut short (byte {error.start})") from None
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or "\n" not in error.doc[error.pos :].rstrip()
        hint = "; is the file truncated?" if cut else ""
        # Some of json's messages end in "at", so the position must follow them.
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise InputError(f"invalid JSON: {cause}{hint}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"invalid YAML at line {line}: {error.problem}") from None
    except RecursionError:
        raise InputError("nested too deeply") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not JSON or YAML: {str(error).splitlines()[0]}") from None
    if not documents:
        raise InputError("the file is empty; did the command that wrote it fail?")
    return documents


def _text(path: str) -> str:
    too_large = InputError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
    if path != "-" and Path(path).stat().st_size > MAX_BYTES:
        raise too_large
    data = bytearray()
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as stream:
        while block := stream.read(2**24):  # a pipe has no size to check beforehand
            data += block
            if len(data) > MAX_BYTES:
                raise too_large
    return data.decode(json.detect_encoding(data))


def _json(text: str) -> Iterator[Any]:
    """One or more values, as `cat a.json b.json` gives."""
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield document


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML keeps the last of two equal keys, which would lose the first of two joined exports."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: {key.value} appears twice; separate documents with ---")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# Times stay text, as they are in JSON.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _yaml(text: str) -> Iterator[Any]:
    _check_shape(text)
    return (document for document in yaml.load_all(text, _Loader) if document is not None)


def _check_shape(text: str) -> None:
    """Refuse what would crash libyaml's recursion, or explode when its aliases are followed."""
    nodes = aliased = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        nodes += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            if event.anchor:
                sizes[event.anchor] = _MAX_ALIASED_NODES + 1  # until closed, an alias to it is a cycle
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.AliasEvent):
            nodes += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
        if len(opened) > _MAX_DEPTH or aliased > _MAX_ALIASED_NODES:
            raise InputError("nested too deeply, or its YAML aliases expand too far")
