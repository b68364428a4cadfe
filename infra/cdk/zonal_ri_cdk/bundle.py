"""The Lambdas' code: the handlers, what they import, and the pinned dependencies.

It is precompiled, and built without Docker. The planners are not in it, so a change to one redeploys nothing.
"""

import ast
import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path

import zonal_ri
from zonal_ri.errors import ZonalRiError

PYTHON = "3.13"

_PACKAGE = Path(zonal_ri.__file__).parent
_PINS = Path(__file__).with_name("bundle.txt")
_PLATFORMS = {"arm64": "aarch64-manylinux_2_28", "x86_64": "x86_64-manylinux_2_28"}
# botocore lists every service's folder when it makes a client, and they are most of its size.
_SERVICES = {"dynamodb", "ec2", "sqs", "sts"}
_UV = (sys.executable, "-m", "uv", "--quiet")


def build(architecture: str, cache: Path | None = None) -> Path:
    """The folder to deploy. It is made in `cache`, or else the user's, and reused until its inputs change."""
    interpreter = runtime_python()
    digest = _digest(precompiled=interpreter is not None)
    bundle = (cache or user_cache_path("zonal-ri")) / f"lambda-{architecture}-{digest}"
    if not bundle.exists():
        bundle.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=bundle.parent) as scratch:
            _fill(Path(scratch, "bundle"), architecture, interpreter)
            if not bundle.exists():  # another build may have finished meanwhile
                Path(scratch, "bundle").rename(bundle)  # so that a half-built folder is never reused
    return bundle


def sources() -> list[Path]:
    """The modules that the handlers can import, within the package's folder."""
    found: set[Path] = set()
    waiting = set((_PACKAGE / "handlers").glob("*.py"))
    while waiting:
        source = waiting.pop()
        found.add(source)
        waiting |= {file for name in _imports(source) for file in _files_of(name)} - found
    return sorted(source.relative_to(_PACKAGE) for source in found)


def _imports(source: Path) -> Iterator[str]:
    """Dotted names, those imported inside a function included. The package uses no relative import."""
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _files_of(name: str) -> list[Path]:
    """Those of ours that importing the name runs: its module, and each package above that."""
    package, *parts = name.split(".")
    if package != zonal_ri.__name__:
        return []
    steps = [_PACKAGE.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
    files = [step / "__init__.py" for step in steps] + [step.with_suffix(".py") for step in steps[1:]]
    return [file for file in files if file.is_file()]


def _digest(*, precompiled: bool) -> str:
    """Of everything that decides the bundle's content."""
    digest = hashlib.sha256(str(precompiled).encode())
    digest.update(Path(__file__).read_bytes() + _PINS.read_bytes())
    for source in sources():
        digest.update(source.as_posix().encode() + (_PACKAGE / source).read_bytes())
    return digest.hexdigest()[:16]


def _fill(target: Path, architecture: str, interpreter: str | None) -> None:
    platform = [f"--python-version={PYTHON}", f"--python-platform={_PLATFORMS[architecture]}"]
    install = ["pip", "install", f"--python={sys.executable}", "--only-binary=:all:", "--link-mode=copy"]
    if subprocess.call([*_UV, *install, *platform, f"--target={target}", f"--requirement={_PINS}"]):
        raise ZonalRiError(
            "uv could not install the Lambdas' dependencies. For a private index, set UV_DEFAULT_INDEX"
        )
    for source in sources():
        copy = target / "zonal_ri" / source
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / source, copy)
    shutil.rmtree(target / "bin", ignore_errors=True)
    (target / ".lock").unlink(missing_ok=True)
    for folder in (target / "botocore/data").iterdir():
        if folder.is_dir() and folder.name not in _SERVICES:
            shutil.rmtree(folder)
    if interpreter:
        # Unchecked, because zipping resets the times that Python would otherwise compare.
        options = ["-q", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(target), "-p", "/var/task"]
        subprocess.run([interpreter, "-m", "compileall", *options, str(target)], check=True)


def runtime_python() -> str | None:
    """The Lambdas' version of Python, which uv finds or else downloads.

    It is needed only to precompile, so without it we warn, and the bundle still works.
    """
    print_path = ["python", "-c", "import sys; print(sys.executable)"]
    found = subprocess.run(
        [*_UV, "run", "--no-project", f"--python={PYTHON}", *print_path], capture_output=True, text=True
    )
    if found.returncode == 0:
        return found.stdout.strip()
    print(
        f"warning: uv could not find or download Python {PYTHON}, so the bundle is not precompiled. "
        f"It will work, but cold starts will be slower. To fix that, put python{PYTHON} on PATH. "
        f"uv said:\n{found.stderr.strip()}",
        file=sys.stderr,
    )
    return None
