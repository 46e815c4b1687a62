"""PyTorch's own programs on the backend `tutti`, and on Gloo."""

import re
from statistics import median

from .common import Command, Missing, Section, Setup, at_least, figure, output_of, size_label, table
from .training import full_data, steady_rate

BACKENDS = ("tutti", "gloo")
SIZES = (4, 1 << 10, 64 << 10, 1 << 20, 25 << 20)


def with_range(ratios: list[float]) -> str:
    return f"**{figure(median(ratios))}×** ({figure(min(ratios))} to {figure(max(ratios))})"


def against_gloo(setup: Setup) -> Section:
    torchrun = setup.torchrun(2)
    if not setup.can_import("tutti"):
        raise Missing(f"{setup.python} lacks Tutti's package; install it with pip")

    def all_reduce_times(backend: str) -> list[float]:
        job: Command = ["env", f"BACKEND={backend}", *torchrun, setup.peer("torch_allreduce.py")]
        return list(map(float, re.findall(r"^\d+ (-?[\d.]+)$", output_of([*job, *SIZES]), re.M)))

    def training_rate(backend: str) -> float:
        flags: Command = ["--data", full_data(setup), "--epochs", 3, "--backend", backend]
        return steady_rate(output_of([*torchrun, setup.peer("torch_mlp.py"), *flags]))

    rounds = range(setup.rounds(5))
    times = [[all_reduce_times(backend) for backend in BACKENDS] for _ in rounds]
    rates = [[training_rate(backend) for backend in BACKENDS] for _ in rounds]

    lines, medians = [], []
    for index, size in enumerate(SIZES):
        own, gloo = (median(pair[side][index] for pair in times) for side in (0, 1))
        ratios = [pair[1][index] / pair[0][index] for pair in times]
        medians.append(median(ratios))
        work = f"all-reduce of {size_label(size)}, µs"
        lines.append([work, figure(own), figure(gloo), with_range(ratios)])
    own, gloo = (median(side) for side in zip(*rates, strict=True))
    ratios = [pair[0] / pair[1] for pair in rates]
    lines.append(
        ["DDP on an MLP, samples per second", figure(own), figure(gloo), with_range(ratios)]
    )
    return Section(
        title="PyTorch on Tutti and on Gloo, 2 ranks",
        text=table(["", "`tutti`", "`gloo`", "Speed"], lines),
        goals=[
            at_least("PyTorch's all-reduce on `tutti` against Gloo, worst size", 4, min(medians)),
            at_least("PyTorch's DDP on `tutti` against Gloo", 1.5, median(ratios)),
        ],
        data={"times": times, "rates": rates},
    )
