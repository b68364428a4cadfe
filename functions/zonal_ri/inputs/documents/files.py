"""Files, folders and standard input, as JSON or YAML documents."""

import codecs
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import large_exports, limits, yaml_documents

_SUFFIXES = {".json", ".yaml", ".yml"}
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r"\s*[\[{]")
_BLOCK = 2**20
_WINDOWS_1252 = "zonal-ri-windows-1252"


def expand(path: str) -> list[str]:
    """A folder stands for the JSON and YAML files in and below it, hidden ones aside."""
    root = Path(path)
    if path == "-" or not root.is_dir():
        return [path]
    found = [str(file) for file in sorted(root.rglob("*")) if _is_wanted(file, root)]
    if not found:
        raise InputError(f"{path}: the folder holds no .json, .yaml or .yml file")
    return found


def _is_wanted(file: Path, root: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
    return file.suffix.lower() in _SUFFIXES and not hidden and not file.is_dir()


def read(path: str) -> list[Any]:
    """Every document in one file."""
    try:
        data = _bytes(path)
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from None
    if documents := large_exports.parse(data):
        return documents
    text = _text(data)
    del data
    documents = list(_json(text)) if _JSON_START.match(text) else yaml_documents.parse(text)
    if not documents:
        raise InputError("the file is empty; did the command that wrote it fail?")
    limits.check_depth(documents)
    return documents


def _bytes(path: str) -> bytes | bytearray:
    if path != "-":
        with Path(path).open("rb") as stream:
            return _within_the_limit(stream, Path(path).stat().st_size)
    if sys.stdin is None:
        raise InputError("it is closed")
    return _within_the_limit(sys.stdin.buffer, 0)


def _within_the_limit(stream: BinaryIO, size: int) -> bytes | bytearray:
    """A pipe has no `size` to check beforehand, so its bytes are counted as they come."""
    data = bytearray(stream.read(_BLOCK))
    is_json = bool(_JSON_START.match(data.decode(json.detect_encoding(data), errors="ignore")))
    _check_size(size, is_json)
    if size:
        stream.seek(0)
        return stream.read()
    while block := stream.read(_BLOCK):
        data += block
        _check_size(len(data), is_json)
    return data


def _text(data: bytes | bytearray) -> str:
    codecs.register_error(_WINDOWS_1252, _as_windows_1252)
    try:
        return data.decode(json.detect_encoding(data), errors=_WINDOWS_1252)
    except UnicodeDecodeError as error:
        cause = f"not UTF-8, UTF-16 or Windows-1252 text, or cut short (byte {error.start})"
        raise InputError(cause) from None


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Reads bytes that are not UTF-8 as the AWS CLI writes them on Windows. A cut file stays an error."""
    if isinstance(error, UnicodeDecodeError) and error.reason.startswith("invalid"):
        with suppress(UnicodeDecodeError):
            return error.object[error.start : error.end].decode("cp1252"), error.end
    raise error


def _check_size(size: int, is_json: bool) -> None:
    if size > limits.MAX_JSON_BYTES:
        raise InputError(f"larger than the limit of {limits.MAX_JSON_BYTES // 2**30} GiB")
    if size > limits.MAX_YAML_BYTES and not is_json:
        raise InputError(
            f"larger than the limit of {limits.MAX_YAML_BYTES // 2**20} MiB for YAML: "
            "export it as JSON, with kubectl -o json or aws --output json"
        )


def _json(text: str) -> Iterator[Any]:
    """One or more values, as `cat a.json b.json` gives."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer)
    position = 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            yield document
    except RecursionError:
        raise InputError(limits.TOO_DEEP) from None
    except json.JSONDecodeError as error:
        on_last_line = "\n" not in text[error.pos :].rstrip()
        hint = "; is the file truncated?" if on_last_line else ""
        # Some of json's messages end in "at", so the position must follow them.
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise InputError(f"invalid JSON: {cause}{hint}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated key. If two exports were pasted together, keeping the last would lose one."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated, _ = counts.most_common(1)[0]
        raise InputError(f"the key {repeated:.60} appears twice in one object")
    return fields


def _integer(text: str) -> int:
    limits.check_number_length(text)
    return int(text)
