"""Writes the pinned files. All of the project's share dev.txt's versions."""

import subprocess
import sys

PROJECT = {
    "dev": ["pyproject.toml", "--extra=all", "--group=dev"],
    "app": ["pyproject.toml", "--extra=billing", "--extra=demo", "--extra=karpenter"],
    "cdk": ["pyproject.toml", "--extra=cdk", "--group=cdk"],
    "bundle": ["--group=bundle"],
}
BUNDLE = "infra/cdk/zonal_ri_cdk/bundle.txt"  # the wheel carries it
# CI's emulators have pins that clash with ours, so each gets an environment of its own.
TOOLS = ("ministack", "sam")


def pin(name: str, *sources: str) -> None:
    options = ["--quiet", "--universal", "--python-version=3.11", "--no-header", "--no-annotate"]
    command = [sys.executable, "-m", "uv", "pip", "compile", *options, *sources, *sys.argv[1:]]
    target = BUNDLE if name == "bundle" else f"requirements/{name}.txt"
    subprocess.run([*command, f"--output-file={target}"], check=True)


if __name__ == "__main__":
    for name, sources in PROJECT.items():
        pin(name, *sources, *([] if name == "dev" else ["--constraint=requirements/dev.txt"]))
    for name in TOOLS:
        pin(name, f"--group={name}")
