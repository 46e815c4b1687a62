"""Installs what the sections need. It all goes beside the build, or into Tutti's cache."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def succeeds(*command: str | Path, cwd: Path = ROOT) -> bool:
    """With no time limit, and with the output where the user sees the progress."""
    if shutil.which(command[0]) is None:
        return False
    return subprocess.call(command, cwd=cwd, stdout=sys.stderr) == 0


def builds(*command: str | Path) -> bool:
    """With the compiler cache and the number of jobs that the other scripts use."""
    script = 'source tools/common.sh && choose_build_tools && "$@"'
    return succeeds("bash", "-c", script, "bash", *command)


def cached(packages: list[str], *install: str) -> Path | None:
    """Runs `install` once, with a prefix in Tutti's cache, and gives that prefix."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("TUTTI_CACHE_DIR") or caches / "tutti").resolve()
    prefix = cache / re.sub("=+", "-", "-".join(packages))
    if not (prefix / "complete").exists():
        if not succeeds(*install, "--quiet", "--prefix", prefix, *packages):
            return None
        (prefix / "complete").touch()
    return prefix


def from_conda_forge(packages: list[str]) -> Path | None:
    return cached(packages, "micromamba", "create", "--yes", "--channel", "conda-forge")


def from_pypi(packages: list[str]) -> Path | None:
    return cached(packages, sys.executable, "-m", "pip", "install", "--ignore-installed")


def from_pytorch_script(wanted: str, **given: str) -> str | None:
    script = ROOT / "tools/pytorch.sh"
    printed = subprocess.run([script], env=os.environ | given, stdout=subprocess.PIPE, text=True)
    for word in shlex.split(printed.stdout):
        if word.startswith(f"{wanted}="):
            return word.partition("=")[2]
    return None


def pytorch() -> str | None:
    # Naming a model keeps the script from downloading one.
    return from_pytorch_script("TUTTI_PYTHON", TUTTI_GPT2="none")


def distilgpt2(python: str) -> Path | None:
    folder = from_pytorch_script("TUTTI_GPT2", TUTTI_PYTHON=python)
    return Path(folder) if folder else None


def bible(folder: Path) -> Path | None:
    """Unpacks Debian's packages in `folder` if they are not installed, which needs no root."""
    text = folder / "kjv.txt"
    if text.exists():
        return text
    folder.mkdir(parents=True, exist_ok=True)
    program: list[str | Path] = ["bible"]
    if shutil.which("bible") is None:
        if not succeeds("apt-get", "-qq", "download", "bible-kjv", "bible-kjv-text", cwd=folder):
            return None
        if not all(succeeds("dpkg-deb", "-x", package, folder) for package in folder.glob("*.deb")):
            return None
        program = [folder / "usr/bin/bible", "-p", folder / "usr/lib"]
    verses = subprocess.run([*program, "-f", "gen1:1-rev22:21"], stdout=subprocess.PIPE)
    if verses.returncode != 0:
        return None
    text.write_bytes(verses.stdout)
    return text


def tutti_package(python: str, folder: Path, objects: Path) -> Path | None:
    """A folder for PYTHONPATH that has this checkout's package. `python` itself stays as it is."""
    stamp = folder / "built-for"
    parts = ("backends", "cmake", "core", "python", "samplers")
    sources = [ROOT / "CMakeLists.txt", *(p for part in parts for p in (ROOT / part).rglob("*.*"))]
    newest = max(source.stat().st_mtime for source in sources if source.suffix != ".pyc")
    if stamp.exists() and stamp.read_text() == python and stamp.stat().st_mtime > newest:
        return folder
    flags = ["--quiet", "--no-deps", "--upgrade", f"--config-settings=build-dir={objects}"]
    if not builds(python, "-m", "pip", "install", *flags, "--target", folder, ROOT):
        return None
    stamp.write_text(python)
    return folder
