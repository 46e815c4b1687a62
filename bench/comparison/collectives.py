"""Collectives beside Open MPI, MPICH and Gloo."""

import re
import shutil
from pathlib import Path
from statistics import geometric_mean, median

from .common import (
    Command,
    Missing,
    Row,
    Section,
    Setup,
    cores,
    figure,
    output_of,
    ratio_cell,
    rows_in,
    size_label,
    table,
)
from .mpis import build_beside
from .supplies import succeeds

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 25 << 20, 128 << 20]
FROM_64_KIB = SIZES[2:]
FROM_1_MIB = SIZES[3:]
RUNS = 3


def open_mpi(setup: Setup, ranks: int, *flags: str) -> Command:
    launcher = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if launcher is None or "Open" not in output_of([launcher, "--version"]):
        raise Missing("Open MPI is not installed")
    crowd = ["--oversubscribe"] if ranks > len(cores()) else []
    return [launcher, "-np", ranks, *crowd, *flags, setup.program("tutti-bench")]


def build_for_mpich(setup: Setup) -> Path:
    if shutil.which("mpicc.mpich") is None or not succeeds("pkg-config", "--exists", "mpich"):
        raise Missing("MPICH is not installed (Debian: mpich and libmpich-dev)")
    options = ["MPI_EXECUTABLE_SUFFIX=.mpich"]
    return build_beside(setup, "mpich", "tutti-bench", options) / "tutti-bench"


def sizes_for(setup: Setup, sizes: list[int]) -> list[int]:
    return [size for size in sizes if size <= 1 << 20] if setup.quick else sizes


def bench(setup: Setup, job: Command, sizes: list[int], *flags: str) -> list[Row]:
    listed = ",".join(map(str, sizes_for(setup, sizes)))
    rounds = 3 if setup.quick else 5
    return rows_in(output_of([*job, *flags, "--sizes", listed, "--rounds", rounds, "--json"]))


def over_runs(runs: list[list[Row]]) -> list[Row]:
    """For each size, the medians over the runs, and each run's ratio."""
    if not all((row["ratio"] or 0) > 0 for rows in runs for row in rows):
        raise RuntimeError("a call's time was lost in noise: the machine is too busy")
    fields = ("time_us", "baseline_time_us", "ratio")
    return [
        {"size": rows[0]["size"], "baseline": rows[0]["baseline"]}
        | {field: median(row[field] for row in rows) for field in fields}
        | {"ratios": [row["ratio"] for row in rows]}
        for rows in zip(*runs, strict=True)
    ]


def beside_mpi(setup: Setup, job: Command, sizes: list[int], *flags: str) -> list[Row]:
    runs = range(setup.rounds(RUNS))
    return over_runs([bench(setup, job, sizes, *flags, "--baseline", "mpi") for _ in runs])


def mean_ratios(rows: list[Row]) -> list[float]:
    """For each run, the mean over the sizes."""
    return [geometric_mean(run) for run in zip(*(row["ratios"] for row in rows), strict=True)]


def section(title: str, series: dict[str, list[Row]]) -> Section:
    """A line of times and a line of ratios for each series, and a column for each size."""
    sizes = sorted({row["size"] for rows in series.values() for row in rows})
    lines = []
    for name, rows in series.items():
        times = {
            r["size"]: f"{figure(r['time_us'])} / {figure(r['baseline_time_us'])}" for r in rows
        }
        ratios = {row["size"]: ratio_cell(row["ratios"]) for row in rows}
        lines.append([name, *(times.get(size, "") for size in sizes), ""])
        lines.append(["", *(ratios.get(size, "") for size in sizes), ratio_cell(mean_ratios(rows))])
    peer = " ".join(next(iter(series.values()))[0]["baseline"].split())
    text = f"Microseconds, Tutti / {peer}, and below them how many times as fast Tutti is.\n\n"
    text += table(["", *map(size_label, sizes), "Mean"], lines)
    return Section(title=title, text=text, data=series)


def on_one_host(setup: Setup, peer: str, job: Command) -> Section:
    ordinary = beside_mpi(setup, job, SIZES, "all_reduce")
    shared = beside_mpi(setup, job, FROM_64_KIB, "all_reduce", "--shared")
    return section(f"All-reduce against {peer}", {"ordinary": ordinary, "allocated": shared})


def against_open_mpi(setup: Setup) -> Section:
    return on_one_host(setup, "Open MPI", open_mpi(setup, 2))


def against_mpich(setup: Setup) -> Section:
    program = build_for_mpich(setup)
    # Open MPI binds two ranks to cores unasked.
    return on_one_host(setup, "MPICH", ["mpirun.mpich", "-np", 2, "-bind-to", "core", program])


def crowded(setup: Setup) -> Section:
    ranks = 2 * len(cores())
    rows = beside_mpi(setup, open_mpi(setup, ranks), SIZES, "all_reduce")
    work = f"{ranks} ranks on {len(cores())} cores"
    return section(f"All-reduce, {work}", {"ordinary": rows})


def other_collectives(setup: Setup) -> Section:
    sizes = {"broadcast": FROM_64_KIB, "all_gather": SIZES, "reduce_scatter": SIZES, "barrier": [0]}
    series = {name: beside_mpi(setup, open_mpi(setup, 2), sizes[name], name) for name in sizes}
    return section("Other collectives", series)


def over_tcp(setup: Setup) -> Section:
    settings = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo"}
    flags = [word for name, value in settings.items() for word in ("--mca", name, value)]
    rows = beside_mpi(setup, open_mpi(setup, 2, *flags), SIZES, "all_reduce", "--backend=tcp")
    return section("All-reduce over TCP, on loopback", {"tcp": rows})


def pytorch_rows(output: str) -> list[Row]:
    """Gloo prints lines of its own, and a user's torch_allreduce.py names no collective."""
    return [
        {"collective": collective or "all_reduce", "size": int(size), "time_us": float(time)}
        for size, time, collective in re.findall(r"^(\d+) (-?[\d.]+) ?(\w*)$", output, re.M)
    ]


def pytorch_all_reduce(setup: Setup, start: Command, sizes: list[int]) -> list[float]:
    """Microseconds for each size, on 2 ranks. `start` sets the job's variables."""
    program = setup.users_peer("torch_allreduce.py") or setup.peer("torch_collectives.py")
    output = output_of([*start, *setup.torchrun(2), program, *sizes])
    return [row["time_us"] for row in pytorch_rows(output)]


def against_gloo(setup: Setup) -> Section:
    """Gloo lives in Python, so here whole runs alternate."""
    sizes = sizes_for(setup, SIZES)
    settings: dict[str, Command] = {"tcp": []}
    if not setup.users_peer("torch_allreduce.py"):
        settings["tcp, and Gloo as it comes"] = ["env", "GLOO_AS_IT_COMES=1"]
    runs: dict[str, list[list[Row]]] = {name: [] for name in settings}
    for _ in range(setup.rounds(RUNS)):
        own = bench(setup, setup.tutti_run(2, "tutti-bench"), sizes, "all_reduce", "--backend=tcp")
        for name, start in settings.items():
            runs[name].append(
                [
                    row
                    | {"baseline": "PyTorch on Gloo", "baseline_time_us": time}
                    | {"ratio": row["time_us"] and time / row["time_us"]}
                    for row, time in zip(own, pytorch_all_reduce(setup, start, sizes), strict=True)
                ]
            )
    return section("All-reduce against Gloo", {name: over_runs(runs[name]) for name in runs})


def mpi_backend(setup: Setup) -> Section:
    rows = beside_mpi(setup, open_mpi(setup, 2), FROM_1_MIB, "all_reduce", "--backend=mpi")
    return section("The `mpi` backend against the plain call", {"mpi": rows})
