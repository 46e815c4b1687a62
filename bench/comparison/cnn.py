"""The convolutional example beside its PyTorch twin."""

import re
from statistics import median

from .common import Command, Section, Setup, figure, output_of, ratio_cell, table
from .training import first_samples

RANKS = 2


def last_epoch(command: Command) -> tuple[float, float]:
    """Its samples per second and its accuracy. The epoch before is the warm-up."""
    rate, accuracy = re.findall(r"(\d+) samples/s, test accuracy (\S+)", output_of(command))[-1]
    return float(rate), float(accuracy)


def against_pytorch(setup: Setup) -> Section:
    with first_samples(setup, 512 if setup.quick else 10240) as folder:
        twin = [*setup.torchrun(RANKS), setup.peer("torch_cnn.py"), folder, 2]
        own = ["env", "OMP_NUM_THREADS=1", "CUDA_VISIBLE_DEVICES="]
        jobs: dict[str, Command] = {
            "Tutti": [*own, *setup.tutti_run(RANKS, "examples/cnn"), folder, 2],
            "PyTorch DDP": twin,
            "PyTorch DDP, `channels_last`": [*twin, "--channels-last"],
        }
        runs = [
            {name: last_epoch(job) for name, job in jobs.items()} for _ in range(setup.rounds(3))
        ]
    rates = {name: median(run[name][0] for run in runs) for name in jobs}
    lines = []
    for name in jobs:
        ratio = "" if name == "Tutti" else ratio_cell([r["Tutti"][0] / r[name][0] for r in runs])
        lines.append([name, figure(rates[name]), f"{runs[0][name][1]:.1%}", ratio])
    return Section(
        title="A convolutional network against PyTorch",
        text=table(["", "Samples per second", "Test accuracy", "Tutti's speed over it"], lines),
        data={"rates": rates, "runs": runs},
    )
