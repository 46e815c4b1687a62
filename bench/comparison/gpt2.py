"""train_gpt2 beside PyTorch's DistributedDataParallel: speed and peak memory, on two ranks."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .common import (
    ROOT,
    Command,
    Section,
    Setup,
    figure,
    output_of,
    ratio_cell,
    rows_in,
    table,
)

# The kernel keeps the largest resident set of any process that has ended below this one.
WITH_PEAK = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(json.dumps({"peak_mib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}))
"""
WARM_UP_STEPS = 2


@dataclass
class Run:
    tokens_per_s: float
    peak_mib: float
    last_loss: float


def rows_and_peak(command: Command) -> tuple[list[dict[str, float]], float]:
    *rows, last = rows_in(output_of([sys.executable, "-c", WITH_PEAK, *command]))
    return rows, last["peak_mib"]


def train(command: Command) -> Run:
    steps, peak = rows_and_peak(command)
    return Run(
        median(step["tokens_per_s"] for step in steps[WARM_UP_STEPS:]), peak, steps[-1]["loss"]
    )


def against_pytorch(setup: Setup) -> Section:
    python, model, corpus = setup.python("transformers"), setup.gpt2(), setup.text()
    script = setup.peer("torch_gpt2.py")
    own: Command = [*setup.tutti_run(2, "train_gpt2"), "--device", "cpu", "--json", "--sample", 0]
    peer: Command = [*setup.torchrun(2), script]
    lines, data = [], {}
    with tempfile.TemporaryDirectory() as folder:
        ids, small = Path(folder, "ids.npy"), Path(folder, "small")
        converter = ROOT / "examples/train_gpt2/text_to_ids.py"
        output_of([python, converter, "--model", model, "--output", ids, corpus])
        output_of([python, script, "--create", small])
        published: Command = ["--init", model, "--data", ids]
        long: Command = [*published, "--batch-size", 1, "--seq-len", 1024, "--max-steps", 5]
        short: Command = ["--init", small, "--data", corpus, "--max-steps", 100]
        cases: list[tuple[str, Command, Command]] = [
            ("distilgpt2, 4 × 128 tokens", [*published, "--max-steps", 6], []),
            ("distilgpt2, 1 × 1,024 tokens", long, []),
            ("the same, `--shard full --recompute`", long, ["--shard", "full", "--recompute"]),
            ("4 layers of width 256, 4 × 128 bytes", short, []),
        ]
        runs: dict[str, list[tuple[Run, Run]]] = {name: [] for name, *_ in cases}
        for _ in range(setup.rounds(3)):
            theirs: dict[str, Run] = {}
            for name, flags, own_flags in cases:
                mine = train([*own, *flags, *own_flags])
                other = theirs[str(flags)] = theirs.get(str(flags)) or train([*peer, *flags])
                if abs(mine.last_loss - other.last_loss) > 0.01:
                    raise RuntimeError(
                        f"{name}: the loss is {mine.last_loss}, not {other.last_loss}"
                    )
                runs[name].append((mine, other))

    for name in runs:
        sides = list(zip(*runs[name], strict=True))
        rates = [median(run.tokens_per_s for run in side) for side in sides]
        peaks = [max(run.peak_mib for run in side) for side in sides]
        ratios = [mine.tokens_per_s / other.tokens_per_s for mine, other in runs[name]]
        data[name] = {"ratios": ratios, "tokens_per_s": rates, "peak_mib": peaks}
        lines.append(
            [
                name,
                *map(figure, rates),
                ratio_cell(ratios),
                *(f"{figure(peak)} MiB" for peak in peaks),
            ]
        )
    header = [
        "Model and batch of a rank",
        "Tutti",
        "PyTorch",
        "Ratio",
        "Tutti's peak",
        "PyTorch's peak",
    ]
    text = "Tokens per second, and the largest resident set of a rank.\n\n" + table(header, lines)
    return Section(title="GPT-2 against PyTorch, 2 ranks", text=text, data=data)


def varying_lengths(setup: Setup) -> Section:
    program = setup.tutti_run(2, "bench/bench_lengths")
    _, fixed = rows_and_peak([*program, 128, 128, 4])
    _, varying = rows_and_peak([*program, 32, 128, 4 if setup.quick else 40])
    lines = [["always 128", f"{figure(fixed)} MiB"], ["from 32 to 128", f"{figure(varying)} MiB"]]
    return Section(
        title="Batches of varying length: distilgpt2's size, 2 ranks",
        text=table(["Tokens in each of 4 sequences", "Peak memory of a rank"], lines),
        data={"fixed": fixed, "varying": varying},
    )
