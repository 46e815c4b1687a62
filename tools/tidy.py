"""Runs clang-tidy on the given files, except those that passed before with the same inputs.

A pass is remembered under a hash of the checks, the compiler flags and the content of every file
that the compiler reads. The clone's own path is no part of it, so clones share their verdicts.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Version 22 skips system headers, on which older ones spend most of their time.
# The flags are GCC's, and compiler warnings are the compilers' business.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w", "--extra-arg=-Qunused-arguments"]


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY[0], "--version"], text=True).splitlines()[0]


def key_of(entry: dict[str, str]) -> str | None:
    """None if the file does not even preprocess; clang-tidy will then say why."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    rule = subprocess.run([*command, "-M"], cwd=entry["directory"], capture_output=True, text=True)
    if rule.returncode != 0:
        return None
    inputs = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    files = [Path(entry["directory"], name) for name in inputs]
    files += filter(Path.exists, (up / ".clang-tidy" for up in Path(entry["file"]).parents))
    parts = [tidy_version(), *TIDY, *command, *map(digest_of, files)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(entry: dict[str, str], build: Path, passes: Path) -> str:
    key = key_of(entry)
    if key and (passes / key).exists():
        return "unchanged"
    result = subprocess.run([*TIDY, f"-p={build}", entry["file"]], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return "faulty"
    if key:
        (passes / key).touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build-tidy")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    passes = Path(os.environ.get("TUTTI_CACHE_DIR", Path.home() / ".cache/tutti"), "tidy")
    passes.mkdir(parents=True, exist_ok=True)
    database = json.loads((args.build / "compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in database}
    built = [entries[file.resolve()] for file in args.files if file.resolve() in entries]
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = list(pool.map(lambda entry: check(entry, args.build, passes), built))

    counts = [f"{verdicts.count(kind)} {kind}" for kind in ("clean", "unchanged", "faulty")]
    print(f"clang-tidy: {', '.join(counts)}, {len(args.files) - len(built)} not in this build")
    return 1 if "faulty" in verdicts or not verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
