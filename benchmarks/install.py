"""Where rienda installs from wheels alone, and how much room the base install takes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")
PYTHONS = ("3.14", "3.15")
PLATFORMS = {
    "Linux x64, glibc 2.31": "x86_64-manylinux_2_31",
    "Linux ARM, glibc 2.31": "aarch64-manylinux_2_31",
    "Alpine": "x86_64-unknown-linux-musl",
    "macOS, Apple silicon": "aarch64-apple-darwin",
    "macOS, Intel": "x86_64-apple-darwin",
    "Windows x64": "x86_64-pc-windows-msvc",
    "Windows ARM": "aarch64-pc-windows-msvc",
}
MARKS = {
    "local": "xllamacpp",
    "postgres": "psycopg",
    "search": "onnxruntime",
    "temporal": "temporalio",
}


def resolved(python: str, platform: str, *options: str) -> set[str]:
    command = [*UV, "pip", "compile", "--quiet", "--no-header", "--no-annotate", "pyproject.toml"]
    command += ["--python-version", python, "--python-platform", platform, *options]
    return set(subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.split())


def outcome(python: str, platform: str, *options: str) -> str:
    """pip takes the latest release even if that must be compiled, so both ways must agree."""
    wheels = resolved(python, platform, "--only-binary", ":all:", *options)
    if not wheels:
        return "no"
    if compiled := resolved(python, platform, *options) - wheels:
        return f"compiles {', '.join(sorted(compiled))}"
    names = {each.partition("==")[0] for each in wheels}
    missing = [extra for extra, package in MARKS.items() if options and package not in names]
    return f"without {', '.join(missing)}" if missing else "yes"


def megabytes(*options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        install = [*UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
        subprocess.run([*install, *options, str(ROOT)], check=True)
        files = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
        return sum(each.stat().st_size for each in files) / 1e6


if __name__ == "__main__":
    print("| Platform | Base | " + " | ".join(f"`[all]`, Python {v}" for v in PYTHONS) + " |")
    print("|---" * (2 + len(PYTHONS)) + "|")
    for name, platform in PLATFORMS.items():
        base = " and ".join(dict.fromkeys(outcome(each, platform) for each in PYTHONS))
        extras = (outcome(each, platform, "--extra", "all") for each in PYTHONS)
        print(f"| {name} | {base} | {' | '.join(extras)} |")
    plain, compiled = megabytes(), megabytes("--compile-bytecode")
    print(f"\nThe base install: {plain:.0f} MB, or {compiled:.0f} MB with bytecode")
