"""Collectives between hosts of several ranks: their bytes, and their speed beside MPI and Gloo."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from .collectives import open_mpi, pytorch_rows, sizes_for
from .common import (
    Command,
    Missing,
    Row,
    Section,
    Setup,
    figure,
    output_of,
    ratio_cell,
    rows_in,
    size_label,
    table,
)
from .namespaces import SUBNET, address, hosts, inside, limit_links, run_job

CALLS = ["all_reduce", "reduce_scatter", "all_gather"]
SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 25 << 20]


def bytes_between_hosts(setup: Setup) -> Section:
    program: Command = [setup.program("bench/bench_link_bytes"), "eth0", 8 << 20]
    with hosts(2) as names:
        places = [inside(name) for name in names]
        free, fixed = (
            rows_in(run_job(setup, places, 4, ["env", f"TUTTI_REPRODUCIBLE={flag}", *program]))[0]
            for flag in (0, 1)
        )
    lines = [[name, f"{free[name]:.2f}", f"{fixed[name]:.2f}"] for name in free]
    return Section(
        title="Bytes between hosts",
        text="What one of 2 hosts of 4 ranks sends, as a multiple of the call's 8 MiB.\n\n"
        + table(["", "Default", "`TUTTI_REPRODUCIBLE=1`"], lines),
        data={"free": free, "reproducible": fixed},
    )


def bench_flags(sizes: list[int], rounds: int) -> Command:
    return [*CALLS, "--sizes", ",".join(map(str, sizes)), "--rounds", rounds, "-w", 1, "--json"]


def share_of_link(setup: Setup) -> Section:
    megabits, count, size = 500, 3, 1 << 20 if setup.quick else 24 << 20
    program = [setup.program("tutti-bench"), *bench_flags([size], setup.rounds(5))]
    with hosts(count) as names:
        limit_links(names, megabits)
        rows = rows_in(run_job(setup, [inside(name) for name in names], 2, program))
    lines = []
    for row in rows:
        fewest_bytes = size * (count - 1) / count * (2 if row["collective"] == "all_reduce" else 1)
        share = fewest_bytes * 8 / megabits / row["time_us"]
        lines.append([f"`{row['collective']}`", f"{row['time_us'] / 1e3:.0f} ms", f"{share:.0%}"])
    return Section(
        title="Use of a slow link",
        text=f"{size_label(size)} on {count} hosts of 2 ranks, with links of {megabits} Mbit/s.\n\n"
        + table(["", "Time", "Share of the link's limit"], lines),
        data={"rows": rows},
    )


def run_open_mpi(setup: Setup, names: list[str], flags: Command) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        # Stands in for ssh. Open MPI tells hosts apart by their names.
        shell = Path(folder) / "remote-shell"
        shell.write_text(
            f"#!/bin/sh\nindex=$((${{1##*.}} - 1))\nshift\n"
            f'exec ip netns exec {names[0][:-1]}$index unshare --uts sh -c "hostname h$index; $*"\n'
        )
        shell.chmod(0o700)
        settings = {"plm_rsh_agent": str(shell), "plm_rsh_no_tree_spawn": "1", "pml": "ob1"}
        settings |= {"btl": "tcp,vader,self", "btl_tcp_if_include": SUBNET}
        settings |= {"mpi_yield_when_idle": "1"}
        options = [word for name, value in settings.items() for word in ("--mca", name, value)]
        options += [
            "--bind-to",
            "none",
            "-H",
            ",".join(f"{address(i)}:2" for i in range(len(names))),
        ]
        job = [*inside(names[0]), *open_mpi(setup, 2 * len(names), *options), *flags]
        rows = rows_in(output_of([*job, "--baseline", "mpi"]))
    return [{**row, "time_us": row["baseline_time_us"]} for row in rows]


def race(setup: Setup, delay_ms: int) -> dict[str, list[list[Row]]]:
    """For each contender, the rows of its runs. Whole runs alternate."""
    sizes = sizes_for(setup, SIZES)
    flags = bench_flags(sizes, setup.rounds(5))
    with hosts(4, delay_ms) as names:

        def job(*program: str | int | Path) -> str:
            return run_job(setup, [inside(name) for name in names], 2, program)

        contenders: dict[str, Callable[[], list[Row]]] = {
            "Tutti": lambda: rows_in(job(setup.program("tutti-bench"), *flags)),
            "Open MPI": lambda: run_open_mpi(setup, names, flags),
        }
        try:
            gloo: Command = ["env", "GLOO_SOCKET_IFNAME=eth0", "MASTER_PORT=29501", setup.python()]
            gloo = [*gloo, setup.peer("torch_collectives.py"), *sizes, "--slow"]
            contenders["Gloo"] = lambda: pytorch_rows(job(*gloo, "--collectives", *CALLS))
        except Missing as reason:
            print(f"cluster: without Gloo: {reason}", file=sys.stderr)
        runs: dict[str, list[list[Row]]] = {name: [] for name in contenders}
        for _ in range(setup.rounds(3)):
            for name, run in contenders.items():
                runs[name].append(run())
    return runs


def race_table(setup: Setup, runs: dict[str, list[list[Row]]]) -> str:
    def times(contender: str, call: str) -> list[tuple[float, ...]]:
        """For each size, its time in each run."""
        by_run = [
            [r["time_us"] for r in rows if r["collective"] == call] for rows in runs[contender]
        ]
        return list(zip(*by_run, strict=True))

    lines = []
    for call in CALLS:
        own = times("Tutti", call)
        lines.append([f"`{call}`", *(figure(median(size)) for size in own)])
        for peer in list(runs)[1:]:
            cells = []
            for ours, theirs in zip(own, times(peer, call), strict=True):
                ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
                cells.append(ratio_cell(ratios))
            lines.append([f"against {peer}", *cells])
    return table(["", *map(size_label, sizes_for(setup, SIZES))], lines)


def against_peers(setup: Setup) -> Section:
    if not Path("/dev/net/tun").exists():
        raise Missing("the delay needs /dev/net/tun")
    near, far = race(setup, 0), race(setup, 2)
    return Section(
        title="4 hosts of 2 ranks, against Open MPI over TCP and Gloo",
        text="Tutti's microseconds, and how many times as fast that is, with the range over the runs."
        f"\n\n{race_table(setup, near)}\n\nWith 2 ms of delay each way:\n\n{race_table(setup, far)}",
        data={"near": near, "far": far},
    )
