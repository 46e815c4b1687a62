"""The matrix products of both trainers, beside oneDNN and OpenBLAS."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import supplies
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
    table,
)

ONEDNN, OPENBLAS = "3.13", "0.3.34"
#: Each peer's entry points, as bench_gemm names them. A product is timed by the faster.
PEERS = {"oneDNN": ["onednn_sgemm", "onednn_matmul"], "OpenBLAS": ["openblas"]}
#: The flag in /proc/cpuinfo, bench_gemm's name and the table's.
VECTORS = [("avx512bw", "avx512", "AVX-512"), ("avx2", "avx2", "AVX2")]


@dataclass
class Model:
    name: str
    #: How often a step runs each of bench_gemm's layers.
    layers: Counter[str]
    rounds: int
    #: The layer that reads the data, which needs no gradient.
    first: str | None = None


def mlp(name: str, batch: int, hidden: list[int]) -> Model:
    layers = [f"linear:{batch},{a},{b}" for a, b in itertools.pairwise([784, *hidden, 10])]
    return Model(name, Counter(layers), rounds=9, first=layers[0])


def gpt2(name: str, batch: int, length: int, blocks: int, width: int, vocab: int) -> Model:
    rows = batch * length
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = Counter({f"projection:{rows},{a},{b}": blocks for a, b in shapes})
    layers[f"attention:{length},{width},{width // 64}"] = blocks * batch
    layers[f"linear:{rows},{width},{vocab}"] = 1
    return Model(name, layers, rounds=9 if vocab <= 256 else 3)


MODELS = [
    mlp("`train_mlp`, batch 64", 64, [256, 128]),
    mlp("hidden 2048,2048, batch 128", 128, [2048, 2048]),
    gpt2("`train_gpt2`, 4 × 128", 4, 128, blocks=4, width=256, vocab=256),
    gpt2("distilgpt2, 4 × 128", 4, 128, blocks=6, width=768, vocab=50257),
    gpt2("distilgpt2, 1 × 1,024", 1, 1024, blocks=6, width=768, vocab=50257),
]


def install_peers() -> Path:
    """Gives the folder of the two libraries."""
    if prefix := supplies.from_conda_forge([f"onednn={ONEDNN}", f"libopenblas={OPENBLAS}"]):
        return prefix / "lib"
    raise Missing("it needs micromamba, to install oneDNN and OpenBLAS from conda-forge")


def time_products(setup: Setup, libraries: Path, vectors: str, model: Model) -> list[Row]:
    # The peers need the C++ library that came with them.
    place: Command = ["env", f"LD_LIBRARY_PATH={libraries}", "taskset", "-c", cores()[-1]]
    program: Command = [setup.program("bench/bench_gemm"), libraries, vectors]
    _, *rows = rows_in(output_of([*place, *program, setup.rounds(model.rounds), *model.layers]))
    return [
        {**row, "count": model.layers[row["layer"]]}
        for row in rows
        if (row["layer"], row["pass"]) != (model.first, "input gradient")
    ]


def fastest(row: Row, entries: list[str]) -> list[float]:
    times: list[list[float]] = [row["seconds"][entry] for entry in entries]
    return min(times, key=median)


def step_seconds(rows: list[Row], entries: list[str]) -> list[float]:
    """What all of a step's products take, in each round."""
    products = ([row["count"] * time for time in fastest(row, entries)] for row in rows)
    return [sum(times) for times in zip(*products, strict=True)]


def cells(rows: list[Row]) -> list[str]:
    own = step_seconds(rows, ["tutti"])
    speed = sum(row["count"] * row["flop"] for row in rows) / median(own) / 1e9
    against = [
        ratio_cell([a / b for a, b in zip(step_seconds(rows, entries), own, strict=True)])
        for entries in PEERS.values()
    ]
    everyone = [entry for entries in PEERS.values() for entry in entries]
    single = [median(fastest(row, everyone)) / median(row["seconds"]["tutti"]) for row in rows]
    return [figure(speed), *against, f"{figure(min(single))} to {figure(max(single))}"]


def against_libraries(setup: Setup) -> Section:
    flags = re.findall(r"\w+", Path("/proc/cpuinfo").read_text())
    usable = [(name, label) for flag, name, label in VECTORS if flag in flags]
    if not usable:
        raise Missing("it needs an x86 processor with AVX2")
    libraries = install_peers()
    runs = [
        (model.name, label, time_products(setup, libraries, name, model))
        for name, label in usable
        for model in (MODELS[:3] if setup.quick else MODELS)
    ]
    header = ["", "Vectors", "GFLOP/s", *(f"Against {peer}" for peer in PEERS), "Single products"]
    return Section(
        title="Matrix products",
        text="Tutti's speed over all float32 products of a training step, on one thread, and how "
        f"many times as fast that is\nas oneDNN {ONEDNN} and OpenBLAS {OPENBLAS}. The last column "
        "spans the step's products, each against the faster peer.\n\n"
        + table(header, [[name, label, *cells(rows)] for name, label, rows in runs]),
        data={f"{name}, {label}": rows for name, label, rows in runs},
    )
