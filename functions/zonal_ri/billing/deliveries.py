"""Which files make up a bill. AWS restates a month with each delivery, so only the latest manifest counts."""

import json
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from zonal_ri import aws
from zonal_ri.billing.query import Months
from zonal_ri.errors import InputError

S3 = "s3://"
MANIFEST = "manifest.json"

_SUFFIXES = (".csv", ".gz", ".zip", ".parquet")
_ATHENAS_OWN = "cost_and_usage_data_status"  # a table that AWS delivers beside a legacy report
_MONTH_IN_A_PATH = re.compile(
    r"(\d{4})(\d\d)01-\d{6}01|billing_period=(\d{4})-(\d\d)|year=(\d{4})/month=(\d\d?)", re.IGNORECASE
)
_TIMESTAMP = re.compile(r"\d{4}-?\d\d-?\d\dT")


class Part(NamedTuple):
    """One file of a bill, on this machine."""

    name: str  # as the user knows it
    path: Path
    is_listed: bool = False  # a manifest names it, so it repeats no other
    is_found: bool = False  # in a folder, where it may be no bill at all


@dataclass
class Fetcher:
    scratch: Path  # for downloads, and the members of zip files
    months: Months
    region: str | None
    note: Callable[[str], None]

    def parts_of(self, given: str) -> Iterator[Part]:
        """`given` is a file, a folder or a prefix in S3."""
        names = self._in_s3(given) if given.startswith(S3) else _on_disk(given)
        if names == [given]:
            yield from self._unpacked(Part(given, self._local(given)))
            return
        data = [name for name in names if name.lower().endswith(_SUFFIXES) and _ATHENAS_OWN not in name]
        if not data:
            raise InputError(f"{given}: it holds no .csv, .gz, .zip or .parquet file")
        manifests = self._latest_manifests(name for name in names if name.lower().endswith(MANIFEST))
        listed = [_file_for(key, name, data) for name, keys in manifests.values() for key in keys]
        # Any other file of a month that has a manifest is of an earlier delivery.
        settled = {None, *manifests} if manifests else set()
        others = [
            name for name in data if _month_in(name) not in settled and self._is_wanted(_month_in(name))
        ]
        chosen = list(dict.fromkeys([*listed, *others]))
        for number, name in enumerate(chosen, 1):
            if name.startswith(S3):
                self.note(f"Downloading file {number} of {len(chosen)}")
            part = Part(name, self._local(name), is_listed=name in listed, is_found=name not in listed)
            yield from self._unpacked(part)

    def _latest_manifests(self, names: Iterable[str]) -> dict[str, tuple[str, list[str]]]:
        """By month: its name, and the keys of its files."""
        by_month: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for name in names:
            if self._is_wanted(_month_in(name)):
                month, keys = _read_manifest(name, self._local(name))
                by_month[month][name] = keys
        latest = {month: _latest_of(month, found) for month, found in by_month.items()}
        return {
            month: (name, by_month[month][name] if self._is_wanted(month) else [])
            for month, name in latest.items()
        }

    def _is_wanted(self, month: str | None) -> bool:
        return not month or self.months.include(month)

    def _unpacked(self, part: Part) -> Iterator[Part]:
        with part.path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        if not is_zip:
            yield part
            return
        try:
            with zipfile.ZipFile(part.path) as archive:
                for member in archive.infolist():
                    if not member.is_dir() and not _is_hidden(PurePosixPath(member.filename).parts):
                        path = self._new_file(part.name, member.file_size)
                        with archive.open(member) as packed, path.open("wb") as file:
                            shutil.copyfileobj(packed, file)
                        yield part._replace(path=path)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{part.name}: a damaged or truncated zip file ({error})") from None

    def _local(self, name: str) -> Path:
        if not name.startswith(S3):
            return Path(name)
        path = self._new_file(name, self._sizes.get(name, 0))
        download(self._s3, name, path)
        return path

    def _in_s3(self, given: str) -> list[str]:
        bucket, prefix = _bucket_and_key(given)
        with aws.calling("s3:ListBucket"):
            for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                self._sizes |= {
                    f"{S3}{bucket}/{each['Key']}": each["Size"] for each in page.get("Contents", ())
                }
        if given in self._sizes and not given.endswith("/"):
            return [given]
        return sorted(name for name in self._sizes if name.startswith(given.rstrip("/") + "/"))

    def _new_file(self, name: str, size: int) -> Path:
        if size > shutil.disk_usage(self.scratch).free:
            raise InputError(f"{name}: there is no room for it in {self.scratch.parent}: set TMPDIR")
        return self.scratch / f"part-{next(self._numbers)}"

    def __post_init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._numbers = count()

    @cached_property
    def _s3(self) -> Any:
        return aws.client("s3", aws.PERSISTENT, region=self.region)


def download(s3: Any, url: str, path: Path) -> None:
    bucket, key = _bucket_and_key(url)
    with aws.calling("s3:GetObject"), path.open("wb") as file:
        shutil.copyfileobj(s3.get_object(Bucket=bucket, Key=key)["Body"], file)


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(S3).partition("/")
    if not re.fullmatch(r"[\w.-]{3,255}", bucket):
        raise InputError(f"{url}: write it as s3://BUCKET/PREFIX")
    return bucket, key


def _on_disk(given: str) -> list[str]:
    if given == "-":
        raise InputError("a bill cannot be read from standard input: give its file or folder")
    root = Path(given)
    if not root.exists():
        raise InputError(f"{given}: no such file or folder")
    if not root.is_dir():
        return [given]
    found = (path for path in sorted(root.rglob("*")) if path.is_file())
    return [path.as_posix() for path in found if not _is_hidden(path.relative_to(root).parts)]


def _is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in parts)


def _month_in(path: str) -> str | None:
    found = _MONTH_IN_A_PATH.search(path)
    if not found:
        return None
    year, month = filter(None, found.groups())
    return f"{year}-{month:0>2}"


def _read_manifest(name: str, path: Path) -> tuple[str, list[str]]:
    """Its month, which is empty if nothing tells it, and its files."""
    try:
        manifest = json.loads(path.read_bytes())
        keys = [str(key) for key in manifest["reportKeys" if "reportKeys" in manifest else "dataFiles"]]
        start = re.match(r"(\d{4})-?(\d\d)", manifest.get("billingPeriod", {}).get("start", ""))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{name}: not a manifest of AWS's: it has no reportKeys or dataFiles") from None
    return "-".join(start.groups()) if start else _month_in(name) or _month_in("".join(keys)) or "", keys


def _latest_of(month: str, manifests: dict[str, list[str]]) -> str:
    """AWS keeps the latest at the top of the month's folder, and a copy of each in its delivery's."""
    depth = min(name.count("/") for name in manifests)
    first, *others = sorted((name for name in manifests if name.count("/") == depth), reverse=True)
    rivals = [name for name in others if manifests[name] != manifests[first]]
    if rivals and not all(_TIMESTAMP.match(PurePosixPath(name).parent.name) for name in (first, *rivals)):
        raise InputError(
            f"{first} and {rivals[0]} are both manifests of {month or 'one month'}, and nothing says which "
            "is the later: give one report's folder, with the manifest at the top of each month"
        )
    return first


def _file_for(key: str, manifest: str, names: Sequence[str]) -> str:
    """A copy may have another root than the bucket. Its file's name alone could be another delivery's."""
    wanted = key.split("/")[::-1]

    def parts_in_common(name: str) -> int:
        return sum(takewhile(bool, map(eq, wanted, reversed(name.split("/")))))

    best = max(names, key=parts_in_common)
    is_of_its_month = _month_in(best) in (None, _month_in(key))
    if parts_in_common(best) >= min(2, len(wanted)) and is_of_its_month:
        return best
    beside_the_manifest = manifest.removesuffix(PurePosixPath(manifest).name) + wanted[0]
    if beside_the_manifest in names:
        return beside_the_manifest
    raise InputError(f"{manifest} lists {key}, which is missing, so the month would be incomplete")
