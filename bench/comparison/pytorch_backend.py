"""PyTorch's own programs on the backend `tutti`, and on Gloo."""

from statistics import median

from .collectives import pytorch_all_reduce
from .common import Command, Section, Setup, figure, output_of, ratio_cell, size_label, table
from .training import full_data, steady_rate

BACKENDS = ("tutti", "gloo")
SIZES = [4, 1 << 10, 64 << 10, 1 << 20, 25 << 20]


def against_gloo(setup: Setup) -> Section:
    start = setup.with_tutti_package()

    def all_reduce_times(backend: str) -> list[float]:
        return pytorch_all_reduce(setup, [*start, f"BACKEND={backend}"], SIZES)

    def training_rate(backend: str) -> float:
        flags: Command = ["--data", full_data(setup), "--epochs", 3, "--backend", backend]
        return steady_rate(
            output_of([*start, *setup.torchrun(2), setup.peer("torch_mlp.py"), *flags])
        )

    rounds = range(setup.rounds(5))
    times = [[all_reduce_times(backend) for backend in BACKENDS] for _ in rounds]
    rates = [[training_rate(backend) for backend in BACKENDS] for _ in rounds]

    lines = []
    for index, size in enumerate(SIZES):
        own, gloo = (median(pair[side][index] for pair in times) for side in (0, 1))
        ratios = [pair[1][index] / pair[0][index] for pair in times]
        work = f"all-reduce of {size_label(size)}, µs"
        lines.append([work, figure(own), figure(gloo), ratio_cell(ratios)])
    own, gloo = (median(side) for side in zip(*rates, strict=True))
    ratios = [pair[0] / pair[1] for pair in rates]
    lines.append(
        ["DDP on an MLP, samples per second", figure(own), figure(gloo), ratio_cell(ratios)]
    )
    return Section(
        title="PyTorch on Tutti and on Gloo, 2 ranks",
        text=table(["", "`tutti`", "`gloo`", "Speed"], lines),
        data={"times": times, "rates": rates},
    )
