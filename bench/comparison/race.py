"""All-reduce on one host beside the strongest peers, and as a share of the physical limit."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from .collectives import mean_ratios, over_runs, sizes_for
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
    share_cell,
    table,
)
from .mpis import INTEL_MPI, MPICH, OPEN_MPI, Mpi

#: No powers of two, which Tutti's thresholds are.
SIZES = [12, 120, 1_200, 12_000, 76_000, 1_200_000, 23_000_000, 120_000_000]
ROUNDS = 5


@dataclass
class Peer:
    mpi: Mpi
    variables: list[str] = field(default_factory=list)
    #: What its own name leaves out.
    suffix: str = ""
    library: str = "mpi"


INTEL = Peer(INTEL_MPI)
OPEN = Peer(OPEN_MPI)
UCC = Peer(OPEN_MPI, ["OMPI_MCA_coll_ucc_enable=1", "OMPI_MCA_coll_ucc_priority=100"], " with UCC")
# Its worker thread would have no core of its own, so the caller does that work.
ONECCL = Peer(INTEL_MPI, ["CCL_PLUGIN=ONECCL_LEGACY_CPU", "CCL_WORKER_OFFLOAD=0"], library="oneccl")
PEERS = [INTEL, OPEN, UCC, Peer(MPICH), ONECCL]


def prepare(setup: Setup, peers: list[Peer] = PEERS) -> list[tuple[Peer, Path]]:
    """Each peer that this machine can have, with its program."""
    ready = []
    for peer in peers:
        try:
            ready.append((peer, peer.mpi.build(setup)))
        except Missing as reason:
            print(f"a peer is left out: {reason}", file=sys.stderr)
    if not ready:
        raise Missing("none of the peers could be installed")
    return ready


def race(setup: Setup, peers: list[Peer], ranks: int, sizes: list[int], runs: int) -> Section:
    """The peers' jobs take turns, so that each meets the cores at more than one distance."""
    ready = prepare(setup, peers)
    results: list[list[list[Row]]] = [[] for _ in ready]
    for _ in range(setup.rounds(runs)):
        for (peer, program), done in zip(ready, results, strict=True):
            job: Command = ["env", *peer.variables, *peer.mpi.mpirun(ranks), program, peer.library]
            done.append(rows_in(output_of([*job, ROUNDS, *sizes_for(setup, sizes)])))

    series = {
        name_of(done[0][0]) + peer.suffix: over_runs(done)
        for (peer, _), done in zip(ready, results, strict=True)
    }
    every_run = [rows for done in results for rows in done]
    by_size = list(zip(*every_run, strict=True))
    lines = [
        [f"{name}, µs", *(time_cell([row[key] for row in rows]) for rows in by_size), ""]
        for name, key in (("Tutti", "time_us"), ("the limit", "limit_time_us"))
    ]
    shares = [share_cell([share_of_limit(row) for row in rows]) for rows in by_size]
    means = [geometric_mean(map(share_of_limit, rows)) for rows in every_run]
    lines.append(["share of the limit", *shares, share_cell(means)])
    for name, rows in series.items():
        ratios = [ratio_cell(row["ratios"]) for row in rows]
        lines.append([f"against {name}", *ratios, ratio_cell(mean_ratios(rows))])
    header = ["", *(decimal_label(rows[0]["size"]) for rows in by_size), "Mean"]
    return Section(title=f"{ranks} ranks", text=table(header, lines), data=series)


def name_of(row: Row) -> str:
    noise = ("(R)", "Library", "Version:", "for Linux* OS")
    name: str = row["baseline"]
    for words in noise:
        name = name.replace(words, "")
    return " ".join(name.split())


def share_of_limit(row: Row) -> float:
    if row["limit_time_us"] <= 0:
        raise RuntimeError("the limit's time was lost in noise: the machine is too busy")
    return float(row["limit_time_us"] / row["time_us"])


def time_cell(times: list[float]) -> str:
    return f"{figure(median(times))} ({figure(min(times))} to {figure(max(times))})"


def decimal_label(size: int) -> str:
    unit, factor = ("MB", 1e6) if size >= 1e6 else ("kB", 1e3) if size >= 1e3 else ("B", 1)
    return f"{size / factor:g} {unit}"


def two_ranks(setup: Setup) -> Section:
    return {**race(setup, PEERS, 2, SIZES, 5), "title": "All-reduce against the strongest peers"}


def many_ranks(setup: Setup) -> Section:
    """Only with the peers that can yield their core while they wait."""
    parts = [race(setup, [INTEL, OPEN, UCC], ranks, SIZES[:-1], 3) for ranks in (8, 16)]
    return Section(
        title=f"The same with 8 and 16 ranks on {len(cores())} cores",
        text="\n\n".join(f"With {part['title']}:\n\n{part['text']}" for part in parts),
        data={part["title"]: part["data"] for part in parts},
    )
