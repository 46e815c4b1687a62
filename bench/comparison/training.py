"""train_mlp beside PyTorch's DistributedDataParallel: speed, start-up and memory."""

import contextlib
import gzip
import re
import struct
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from .common import (
    Command,
    Missing,
    Section,
    Setup,
    cores,
    figure,
    output_of,
    ratio_cell,
    rows_in,
    share_cell,
    started,
    table,
)

WIDE = ["--hidden", "2048,2048", "--batch-size", "128"]
MIB = 1 << 20


def full_data(setup: Setup) -> Path:
    if not setup.data.is_dir():
        raise Missing(f"there is no Fashion-MNIST in {setup.data}; name its folder with --data")
    return setup.data


@contextlib.contextmanager
def first_samples(setup: Setup, count: int) -> Iterator[Path]:
    """A data set with shorter epochs, for models that are slow."""
    with tempfile.TemporaryDirectory() as folder:
        for source in full_data(setup).glob("*-ubyte.gz"):
            header_size, sample_size = (16, 784) if "images" in source.name else (8, 1)
            kept = count if source.name.startswith("train") else min(count, 256)
            with gzip.open(source) as file:
                header = bytearray(file.read(header_size))
                header[4:8] = struct.pack(">I", kept)
                packed = gzip.compress(header + file.read(kept * sample_size), compresslevel=1)
            Path(folder, source.name).write_bytes(packed)
        yield Path(folder)


def steady_rate(output: str) -> float:
    """The first epoch is both sides' warm-up."""
    return median(row["samples_per_s"] for row in rows_in(output)[1:])


def train_mlp(setup: Setup, ranks: int, *flags: str | int | Path) -> Command:
    return [*setup.tutti_run(ranks, "train_mlp"), "--device", "cpu", "--json", *flags]


def against_pytorch(setup: Setup) -> Section:
    lines, data = [], {}
    with first_samples(setup, 512 if setup.quick else 5120) as short:
        whole = short if setup.quick else full_data(setup)
        for name, ranks, folder, model in (
            ("default, 2 ranks", 2, whole, []),
            ("default, 4 ranks", 4, whole, []),
            ("2048,2048, batch 128, 2 ranks", 2, short, WIDE),
        ):
            flags: Command = ["--data", folder, "--epochs", 2, *model]
            peer = [*setup.torchrun(ranks), setup.peer("torch_mlp.py"), *flags]
            pairs = [
                [steady_rate(output_of(job)) for job in (train_mlp(setup, ranks, *flags), peer)]
                for _ in range(setup.rounds(3))
            ]
            own, torch = (median(side) for side in zip(*pairs, strict=True))
            data[name] = {"tutti": own, "pytorch": torch, "runs": pairs}
            ratios = [ours / theirs for ours, theirs in pairs]
            lines.append([name, figure(own), figure(torch), ratio_cell(ratios)])
    text = "Samples per second.\n\n" + table(["Model", "Tutti", "PyTorch DDP", "Ratio"], lines)
    return Section(title="Training against PyTorch", text=text, data=data)


def against_independent_runs(setup: Setup) -> Section:
    if len(cores()) < 2:
        raise Missing("it needs two cores")
    first, second = cores()[:2]
    flags: Command = ["--data", full_data(setup), "--epochs", 2 if setup.quick else 4]
    together, apart = [], []
    for _ in range(setup.rounds(3)):
        job = ["taskset", "-c", f"{first},{second}", *train_mlp(setup, 2, *flags)]
        together.append(steady_rate(output_of(job)))
        with (
            started(["taskset", "-c", first, *train_mlp(setup, 1, *flags)]) as one,
            started(["taskset", "-c", second, *train_mlp(setup, 1, *flags)]) as other,
        ):
            outputs = [one.output.read(), other.output.read()]
        apart.append(sum(map(steady_rate, outputs)))
    shares = [job / two for job, two in zip(together, apart, strict=True)]
    header = ["One job of 2 ranks", "Two one-rank runs at once", "The job's share of their speed"]
    line = [figure(median(together)), figure(median(apart)), share_cell(shares)]
    return Section(
        title="The cost of training together",
        text="Samples per second.\n\n" + table(header, [line]),
        data={"together": together, "apart": apart},
    )


def memory_of_tree(root: int) -> int:
    """The proportional set size of a process and its descendants, so shared pages count once."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    total, left = 0, [root]
    while left:
        process = left.pop()
        left += children.get(process, [])
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{process}/smaps_rollup").read_text()
            total += sum(int(kib) << 10 for kib in re.findall(r"^Pss: +(\d+)", text, re.M))
    return total


def until_it_prints(command: Command, marker: str) -> tuple[float, int]:
    """The seconds until a job prints `marker`, and its memory at that moment."""
    start = time.monotonic()
    with started(command, stop_early=True) as job:
        was_seen = any(marker in line for line in job.output)
        result = time.monotonic() - start, memory_of_tree(job.pid)
    if not was_seen:
        raise RuntimeError(f"{command} never printed {marker}")
    return result


def first_step_program(setup: Setup, data: Path) -> Command:
    # train_mlp holds the images as bytes, so a copy as floats must not count against PyTorch.
    lean = [] if setup.users_peer("torch_mlp.py") else ["--keep-bytes"]
    return [setup.peer("torch_first_step.py"), setup.peer("torch_mlp.py"), "--data", data, *lean]


def start_up(setup: Setup) -> Section:
    data: Command = ["--data", full_data(setup)]
    peer = [*setup.torchrun(4), *first_step_program(setup, full_data(setup))]
    runs = []
    for _ in range(setup.rounds(3)):
        # Both of Tutti's figures include more than PyTorch's: the job's exit, and a whole epoch.
        start = time.monotonic()
        output_of(train_mlp(setup, 4, *data, "--max-steps", 1))
        seconds = time.monotonic() - start
        _, memory = until_it_prints(train_mlp(setup, 4, *data, "--epochs", 100), "samples_per_s")
        runs.append((seconds, memory, *until_it_prints(peer, "first step")))
    own_s, own_bytes, torch_s, torch_bytes = (median(column) for column in zip(*runs, strict=True))
    lines = [
        ["tutti-run", f"{own_s:.2f} s", f"{own_bytes / MIB:.0f} MiB"],
        ["torchrun", f"{torch_s:.2f} s", f"{torch_bytes / MIB:.0f} MiB"],
        [
            "as a share of torchrun's",
            *(share_cell([r[i] / r[i + 2] for r in runs]) for i in (0, 1)),
        ],
    ]
    return Section(
        title="Start to first step, 4 ranks",
        text=table(["", "Time", "Memory of all processes"], lines),
        data={"runs": runs},
    )


def peak_memory_of(command: Command) -> int:
    samples = [0]
    done = threading.Event()
    with started(command) as job:

        def sample() -> None:
            while not done.wait(0.02):
                samples.append(memory_of_tree(job.pid))

        sampler = threading.Thread(target=sample)
        sampler.start()
        job.output.read()
        done.set()
        sampler.join()
    return max(samples)


def sharding(setup: Setup) -> Section:
    hidden = ",".join(["256" if setup.quick else "2048"] * 8)
    modes = ("none", "optimizer", "full")
    memory: dict[str, list[float]] = {mode: [] for mode in modes}
    rate: dict[str, list[float]] = {mode: [] for mode in modes}
    with first_samples(setup, 512) as folder:
        for mode in modes * setup.rounds(3):
            job = train_mlp(setup, 4, "--data", folder, "--hidden", hidden, "--shard", mode)
            # Reading the memory maps slows the ranks, so speed has a run of its own.
            memory[mode].append(peak_memory_of([*job, "--epochs", 2]) / 4 / MIB)
            rate[mode].append(steady_rate(output_of([*job, "--epochs", 4])))

    def cells(runs: dict[str, list[float]], mode: str, unit: str) -> list[str]:
        shares = [value / whole for value, whole in zip(runs[mode], runs["none"], strict=True)]
        return [figure(median(runs[mode])) + unit, "" if mode == "none" else share_cell(shares)]

    lines = [[f"`{mode}`", *cells(memory, mode, " MiB"), *cells(rate, mode, "")] for mode in modes]
    header = [
        "`--shard`",
        "Peak memory per rank",
        "Of `none`'s",
        "Samples per second",
        "Of `none`'s",
    ]
    return Section(
        title="Sharding: 8 hidden layers of 2048, AdamW, 4 ranks",
        text=table(header, lines),
        data={"memory_mib": memory, "rate": rate},
    )
