"""Running programs, and the shape of a section's results."""

import contextlib
import json
import os
import platform
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypedDict

ROOT = Path(__file__).resolve().parents[2]
TIME_LIMIT_S = 300

Command = Sequence[str | int | Path]
Row = dict[str, Any]


class Goal(TypedDict):
    work: str
    goal: str
    measured: str
    met: bool


class Section(TypedDict):
    title: str
    text: str
    goals: list[Goal]
    data: dict[str, Any]


class Missing(Exception):
    """The machine lacks a peer or a permission, so a section cannot run."""


@dataclass
class Setup:
    build: Path
    peers: Path | None
    python: str
    data: Path
    quick: bool
    gpt2: Path | None
    text: Path | None

    def rounds(self, full: int) -> int:
        return 1 if self.quick else full

    def can_import(self, module: str) -> bool:
        code = f"import importlib.util as u; exit(u.find_spec('{module}') is None)"
        return subprocess.run([self.python, "-c", code]).returncode == 0

    def program(self, name: str) -> Path:
        if not (self.build / name).exists():
            raise Missing(f"{self.build / name} is not built; run with --prepare")
        return self.build / name

    def tutti_run(self, ranks: int, name: str) -> Command:
        return [self.program("tutti-run"), "-n", ranks, self.program(name)]

    def torchrun(self, ranks: int) -> Command:
        if not self.can_import("torch"):
            raise Missing(f"{self.python} has no PyTorch; name another with --python")
        launcher = [self.python, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [*launcher, *loopback]

    def peer(self, name: str) -> Path:
        if self.peers is None:
            raise Missing(f"name the folder that has {name} with --peers")
        return self.peers / name


VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass
class Running:
    pid: int
    output: IO[str]


@contextlib.contextmanager
def started(command: Command, stop_early: bool = False) -> Iterator[Running]:
    """Leaving the block waits for the command, or ends it, and raises if it failed."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | VARIABLES,
        )
        watchdog = threading.Timer(TIME_LIMIT_S, process.terminate)
        watchdog.start()
        try:
            assert process.stdout is not None
            yield Running(process.pid, process.stdout)
            was_stopped = stop_early and process.poll() is None
            if was_stopped:
                process.terminate()
            process.communicate()
        finally:
            watchdog.cancel()
            process.terminate()
            process.wait()
        if process.returncode != 0 and not was_stopped:
            errors.seek(0)
            raise RuntimeError(f"{shlex.join(words)}\n{errors.read()[-2000:]}")


def output_of(command: Command) -> str:
    with started(command) as running:
        return running.output.read()


def rows_in(text: str) -> list[Row]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(cores())} cores of {model[1] if model else platform.machine()}"


def size_label(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.4g} {unit}"
    return f"{size} B"


def figure(value: float) -> str:
    """Three digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def at_least(work: str, goal: float, ratio: float) -> Goal:
    return Goal(work=work, goal=f"{goal:g}×", measured=f"{figure(ratio)}×", met=ratio >= goal)


def share(work: str, bound: str, goal: float, measured: float) -> Goal:
    met = measured >= goal if bound == "at least" else measured <= goal
    return Goal(work=work, goal=f"{bound} {goal:.0%}", measured=f"{measured:.0%}", met=met)
