"""Large jobs of real processes: what they cost, and whether all ranks learn of a fault."""

import contextlib
import os
import re
import secrets
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .common import (
    TIME_LIMIT_S,
    Command,
    Row,
    Section,
    Setup,
    figure,
    output_of,
    rows_in,
    size_label,
    started,
    table,
)
from .namespaces import address, hosts, inside

PROGRAM = "bench/bench_scale"
OPEN_FILES = 1024


def on_one_host(setup: Setup, backend: str, ranks: int) -> Command:
    limit = ["prlimit", f"--nofile={OPEN_FILES}"]
    return [*limit, "env", f"TUTTI_BACKEND={backend}", *setup.tutti_run(ranks, PROGRAM)]


def require_right_sums(rows: list[Row], ranks: int) -> None:
    right = sum(row.get("is_right", False) for row in rows)
    if right != ranks:
        raise RuntimeError(f"only {right} of {ranks} ranks had the right sum")


def time_job(setup: Setup, backend: str, ranks: int) -> float:
    start = time.monotonic()
    require_right_sums(rows_in(output_of(on_one_host(setup, backend, ranks))), ranks)
    return time.monotonic() - start


def shared_bytes() -> int:
    """Of the whole machine."""
    return int(re.findall(r"Shmem:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) << 10


def measure_idle_job(setup: Setup, backend: str, ranks: int) -> Row:
    before = shared_bytes()
    with started([*on_one_host(setup, backend, ranks), "idle", 1 if setup.quick else 8]) as job:
        first_line = job.output.readline()
        shared = max(0, shared_bytes() - before)
        rows = rows_in(first_line + job.output.read())
    require_right_sums(rows, ranks)
    return {
        "descriptors": max(row.get("descriptors", 0) for row in rows),
        "idle": sum(row.get("idle", 0) for row in rows),
        "shared_bytes": shared,
    }


def measure_one_host(setup: Setup, backend: str, rank_counts: list[int]) -> list[Row]:
    rounds = [[time_job(setup, backend, n) for n in rank_counts] for _ in range(setup.rounds(5))]
    return [
        {"backend": backend, "ranks": ranks, "seconds": statistics.median(times)}
        | measure_idle_job(setup, backend, ranks)
        for ranks, times in zip(rank_counts, zip(*rounds, strict=True), strict=True)
    ]


@contextlib.contextmanager
def bare_job(names: list[str], ranks_on_host: int, program: Command) -> Iterator[IO[str]]:
    """Ranks without tutti-run, which would end them before they could tell what they know.

    Yields a file that grows by their output. Leaving the block kills them.
    """
    variables = {
        "WORLD_SIZE": str(len(names) * ranks_on_host),
        "MASTER_ADDR": address(0),
        "TUTTI_TOKEN": secrets.token_hex(),
    }
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "output"
        output = stack.enter_context(path.open("a"))
        for index, name in enumerate(names):
            ranks = " ".join(str(index * ranks_on_host + local) for local in range(ranks_on_host))
            script = f'for rank in {ranks}; do RANK=$rank "$@" & done; wait'
            shell = subprocess.Popen(
                [str(word) for word in [*inside(name), "sh", "-c", script, "sh", *program]],
                stdout=output,
                stderr=output,
                env=os.environ | variables,
                start_new_session=True,
            )
            stack.callback(shell.wait)
            stack.callback(os.killpg, shell.pid, signal.SIGKILL)
        yield stack.enter_context(path.open())


def await_rows(output: IO[str], field: str, ranks: set[int]) -> list[Row]:
    """The row that has `field`, for each of `ranks`."""
    deadline = time.monotonic() + TIME_LIMIT_S
    while True:
        output.seek(0)
        text = output.read().rpartition("\n")[0]
        rows = [row for row in rows_in(text) if field in row and row["rank"] in ranks]
        if len(rows) == len(ranks):
            return rows
        if "tutti: " in text.replace("tutti: warning", "") or time.monotonic() > deadline:
            others = [line for line in text.splitlines() if not line.startswith("{")]
            raise RuntimeError("\n".join([f"{len(rows)} ranks reported {field}", *others[:10]]))
        time.sleep(0.1)


def run_with_fault(setup: Setup, host_count: int, ranks_on_host: int, loses_host: bool) -> Row:
    """A host that is lost goes silent, and only heartbeats can tell."""
    everybody = set(range(host_count * ranks_on_host))
    host = host_count // 2
    first = host * ranks_on_host
    victims = set(range(first, first + ranks_on_host)) if loses_host else {first + 1}
    program: Command = [setup.program(PROGRAM), "wait", min(victims), max(victims)]
    with hosts(host_count) as names:
        start = time.monotonic()
        with bare_job(names, ranks_on_host, program) as output:
            rows = await_rows(output, "is_right", everybody)
            require_right_sums(rows, len(everybody))
            fault = time.monotonic()
            if loses_host:
                output_of(["ip", "-n", names[host], "link", "set", "eth0", "down"])
            for row in rows:
                if row["rank"] in victims:
                    os.kill(row["pid"], signal.SIGKILL)
            named = [set(row["named"]) for row in await_rows(output, "named", everybody - victims)]
            end = time.monotonic()
    if wrong := [ranks for ranks in named if not ranks or not ranks <= victims]:
        raise RuntimeError(f"{len(wrong)} ranks blamed others than the victims, such as {wrong[0]}")
    return {"loses_host": loses_host, "start_seconds": fault - start, "seconds": end - fault}


def large_jobs(setup: Setup) -> Section:
    rank_counts, host_count, ranks_on_host = ([4, 16], 3, 4) if setup.quick else ([64, 256], 32, 32)
    jobs = [job for name in ("shm", "tcp") for job in measure_one_host(setup, name, rank_counts)]
    faults = [run_with_fault(setup, host_count, ranks_on_host, host) for host in (False, True)]
    header = ["", "Start, sum, exit", "Most descriptors", "Idle, of one core", "Shared memory"]
    lines = [
        [
            f"{job['ranks']} ranks, `{job['backend']}`",
            f"{figure(job['seconds'])} s",
            job["descriptors"],
            f"{job['idle']:.1%}",
            size_label(job["shared_bytes"]) if job["backend"] == "shm" else "",
        ]
        for job in jobs
    ]
    killed, silent = faults
    return Section(
        title="Many ranks",
        text=f"On one host, under a hard limit of {OPEN_FILES:,} open files. Descriptors are those of "
        "the busiest rank after an all-reduce of 1 MiB, and idle time is that of all ranks together."
        f"\n\n{table(header, lines)}\n\n"
        f"{host_count * ranks_on_host:,} processes on {host_count} hosts start and sum rightly in "
        f"{figure(killed['start_seconds'])} s. All name a killed rank within "
        f"{figure(killed['seconds'])} s. All name a rank of a host that has gone silent within "
        f"{figure(silent['seconds'])} s, of which 30 s are the heartbeat timeout.",
        data={"jobs": jobs, "faults": faults},
    )
