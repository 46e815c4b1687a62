"""Collectives beside Open MPI, MPICH and Gloo."""

import re
import shutil
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

from .common import (
    ROOT,
    Command,
    Goal,
    Missing,
    Row,
    Section,
    Setup,
    at_least,
    cores,
    figure,
    output_of,
    rows_in,
    size_label,
    table,
)

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 25 << 20, 128 << 20]
FROM_64_KIB = SIZES[2:]
FROM_1_MIB = SIZES[3:]


def open_mpi(setup: Setup, ranks: int, *flags: str) -> Command:
    launcher = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if launcher is None or "Open" not in output_of([launcher, "--version"]):
        raise Missing("Open MPI is not installed")
    crowd = ["--oversubscribe"] if ranks > len(cores()) else []
    return [launcher, "-np", ranks, *crowd, *flags, setup.program("tutti-bench")]


def build_for_mpich(setup: Setup) -> Path:
    """MPI libraries are not binary compatible, so MPICH needs a tutti-bench of its own."""
    if shutil.which("mpicc.mpich") is None:
        raise Missing("MPICH is not installed (Debian: mpich and libmpich-dev)")
    folder = setup.build.with_name(f"{setup.build.name}-mpich")
    options = ["MPI_EXECUTABLE_SUFFIX=.mpich", "TUTTI_WITH_MPI=ON", "TUTTI_WITH_CUDA=OFF"]
    options += ["BUILD_TESTING=OFF"]
    # Otherwise like the main build, whose objects a compiler cache can then supply.
    kept = "CMAKE_(?:BUILD_TYPE|GENERATOR|CXX_COMPILER_LAUNCHER|CXX_FLAGS)|TUTTI_WERROR"
    options += re.findall(f"^(?:{kept}):.*", (setup.build / "CMakeCache.txt").read_text(), re.M)
    quiet = subprocess.DEVNULL
    configure = ["cmake", "-S", str(ROOT), "-B", str(folder), *(f"-D{item}" for item in options)]
    build = ["cmake", "--build", str(folder), "--target", "tutti-bench", f"-j{len(cores())}"]
    if subprocess.call(configure, stdout=quiet) or subprocess.call(build, stdout=quiet):
        raise RuntimeError(f"the build in {folder} failed")
    return folder / "tutti-bench"


def sizes_for(setup: Setup, sizes: list[int]) -> list[int]:
    return [size for size in sizes if size <= 1 << 20] if setup.quick else sizes


def bench(setup: Setup, job: Command, sizes: list[int], *flags: str) -> list[Row]:
    listed = ",".join(map(str, sizes_for(setup, sizes)))
    rounds = 3 if setup.quick else 9
    return rows_in(output_of([*job, *flags, "--sizes", listed, "--rounds", rounds, "--json"]))


def beside_mpi(setup: Setup, job: Command, sizes: list[int], *flags: str) -> list[Row]:
    rows = bench(setup, job, sizes, *flags, "--baseline", "mpi")
    if not all(row["ratio"] for row in rows):
        raise RuntimeError("a call's time was lost in noise: the machine is too busy")
    return rows


def mean_ratio(rows: list[Row]) -> float:
    return geometric_mean(row["ratio"] for row in rows)


def section(title: str, series: dict[str, list[Row]], goals: list[Goal]) -> Section:
    """A line for each series, and a column for each size."""
    sizes = sorted({row["size"] for rows in series.values() for row in rows})
    lines = []
    for name, rows in series.items():
        cells = {
            row["size"]: f"{figure(row['time_us'])} / {figure(row['baseline_time_us'])}"
            f" (**{figure(row['ratio'])}×**)"
            for row in rows
        }
        lines.append([name, *(cells.get(size, "") for size in sizes), f"{mean_ratio(rows):.2f}×"])
    peer = " ".join(next(iter(series.values()))[0]["baseline"].split())
    text = f"Microseconds, Tutti / {peer}.\n\n" + table(
        ["", *map(size_label, sizes), "Mean"], lines
    )
    return Section(title=title, text=text, goals=goals, data=series)


def on_one_host(setup: Setup, peer: str, job: Command) -> Section:
    ordinary = beside_mpi(setup, job, SIZES, "all_reduce")
    shared = beside_mpi(setup, job, FROM_64_KIB, "all_reduce", "--shared")
    goals = [
        at_least(f"all-reduce against {peer}, mean", 2, mean_ratio(ordinary)),
        at_least(f"all-reduce against {peer}, worst size", 1, min(r["ratio"] for r in ordinary)),
        at_least(f"all-reduce of `allocate`d buffers against {peer}", 4, mean_ratio(shared)),
    ]
    return section(f"All-reduce against {peer}", {"ordinary": ordinary, "allocated": shared}, goals)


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
    goal = at_least(f"all-reduce, {work}, against Open MPI", 2, mean_ratio(rows))
    return section(f"All-reduce, {work}", {"ordinary": rows}, [goal])


def other_collectives(setup: Setup) -> Section:
    sizes = {"broadcast": FROM_64_KIB, "all_gather": SIZES, "reduce_scatter": SIZES, "barrier": [0]}
    series = {name: beside_mpi(setup, open_mpi(setup, 2), sizes[name], name) for name in sizes}
    goals = [at_least(f"`{name}` against Open MPI", 1, mean_ratio(series[name])) for name in series]
    return section("Other collectives", series, goals)


def over_tcp(setup: Setup) -> Section:
    settings = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo"}
    flags = [word for name, value in settings.items() for word in ("--mca", name, value)]
    rows = beside_mpi(setup, open_mpi(setup, 2, *flags), SIZES, "all_reduce", "--backend=tcp")
    goal = at_least("all-reduce on `tcp` against Open MPI over TCP", 1.2, mean_ratio(rows))
    return section("All-reduce over TCP, on loopback", {"tcp": rows}, [goal])


def against_gloo(setup: Setup) -> Section:
    """Gloo lives in Python, so here whole runs alternate."""
    sizes = sizes_for(setup, SIZES)
    peer = [*setup.torchrun(2), setup.peer("torch_allreduce.py"), *sizes]
    ours, theirs = [], []
    for _ in range(setup.rounds(2)):
        rows = bench(setup, setup.tutti_run(2, "tutti-bench"), sizes, "all_reduce", "--backend=tcp")
        ours.append([row["time_us"] for row in rows])
        # Gloo prints lines of its own.
        theirs.append(list(map(float, re.findall(r"^\d+ (-?[\d.]+)$", output_of(peer), re.M))))
    rows = []
    for index, size in enumerate(sizes):
        own, gloo = (median(run[index] for run in runs) for runs in (ours, theirs))
        times = {"time_us": own, "baseline_time_us": gloo, "ratio": gloo / own}
        rows.append({"size": size, "baseline": "PyTorch on Gloo", **times})
    goal = at_least(
        "all-reduce on `tcp` against Gloo, worst size", 1, min(r["ratio"] for r in rows)
    )
    return section("All-reduce against Gloo", {"tcp": rows}, [goal])


def mpi_backend(setup: Setup) -> Section:
    rows = beside_mpi(setup, open_mpi(setup, 2), FROM_1_MIB, "all_reduce", "--backend=mpi")
    worst = min(row["ratio"] for row in rows)
    goal = at_least("`mpi` backend against the plain call, worst size", 0.95, worst)
    return section("The `mpi` backend against the plain call", {"mpi": rows}, [goal])
