"""Running programs, and the shape of a section's results."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import IO, Any, TypedDict

from . import supplies
from .supplies import ROOT

TIME_LIMIT_S = 300

Command = Sequence[str | int | Path]
Row = dict[str, Any]


class Section(TypedDict):
    title: str
    text: str
    data: dict[str, Any]


class Result(Section):
    processor: str


class Missing(Exception):
    """The machine lacks a peer or a permission, so a section cannot run."""


def can_import(python: str, module: str) -> bool:
    code = f"import importlib.util as u; exit(u.find_spec('{module}') is None)"
    return subprocess.run([python, "-c", code]).returncode == 0


@dataclass
class Setup:
    """What the command line names. The rest is found or installed when a section asks for it."""

    build: Path
    data: Path
    quick: bool = False
    peers: Path | None = None
    named_python: str | None = None
    named_gpt2: Path | None = None
    named_text: Path | None = None

    def rounds(self, full: int) -> int:
        return 1 if self.quick else full

    def program(self, name: str) -> Path:
        path = self.build / name
        if not (path.exists() or supplies.builds("cmake", "--build", self.build, "-t", path.name)):
            raise Missing(f"{path} could not be built")
        return path

    def tutti_run(self, ranks: int, name: str) -> Command:
        return [self.program("tutti-run"), "-n", ranks, self.program(name)]

    @cached_property
    def any_python(self) -> str:
        """The Python that has PyTorch, or this one if there is none."""
        if named := self.named_python or os.environ.get("TUTTI_PYTHON"):
            return named
        if can_import(sys.executable, "torch"):
            return sys.executable
        return supplies.pytorch() or sys.executable

    def python(self, module: str = "torch") -> str:
        if not can_import(self.any_python, module):
            raise Missing(
                f"{self.any_python} cannot import {module}; name another Python with --python, or "
                "name none and install micromamba, with which tools/pytorch.sh makes one"
            )
        return self.any_python

    def torchrun(self, ranks: int) -> Command:
        launcher = [self.python(), "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [*launcher, *loopback]

    def users_peer(self, name: str) -> Path | None:
        return self.peers / name if self.peers and (self.peers / name).exists() else None

    def peer(self, name: str) -> Path:
        return self.users_peer(name) or ROOT / "bench/peers" / name

    def gpt2(self) -> Path:
        if folder := self.named_gpt2 or supplies.distilgpt2(self.python("transformers")):
            return folder
        raise Missing("distilgpt2 could not be downloaded; name its folder with --gpt2")

    def text(self) -> Path:
        if path := self.named_text or supplies.bible(self.build / "supplies/bible"):
            return path
        raise Missing("Debian's bible-kjv could not be had; name a long text with --text")

    def with_tutti_package(self) -> Command:
        """The start of a command in which `python()` can import tutti."""
        if can_import(self.python(), "tutti"):
            return ["env"]
        objects = self.build.with_name(f"{self.build.name}-python")
        if folder := supplies.tutti_package(self.python(), self.build / "supplies/python", objects):
            return ["env", f"PYTHONPATH={folder}"]
        raise Missing(f"Tutti's package could not be built; install it in {self.python()}")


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


def with_range(values: Sequence[float], show: Callable[[float], str], unit: str = "") -> str:
    """The median of the runs' values, and their range."""
    return f"**{show(median(values))}{unit}** ({show(min(values))} to {show(max(values))})"


def ratio_cell(ratios: Sequence[float]) -> str:
    return with_range(ratios, figure, "×")


def share_cell(shares: Sequence[float]) -> str:
    return with_range(shares, "{:.0%}".format)
