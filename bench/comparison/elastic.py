"""What an elastic job takes to get over a loss, and what it costs while nothing fails."""

import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from .common import Command, Running, Section, Setup, figure, output_of, started, table
from .training import first_samples, first_step_program, full_data, steady_rate

BATCH = 64


def await_line(job: Running, start: str) -> float:
    if not any(line.startswith(start) for line in job.output):
        raise RuntimeError(f"the job never printed {start}")
    return time.monotonic()


def kill_rank_0(job: Running) -> float:
    for listing in Path(f"/proc/{job.pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            if b"RANK=0" in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
                os.kill(int(child), signal.SIGKILL)
                return time.monotonic()
    raise RuntimeError("the job has no rank 0")


def train(setup: Setup, ranks: int, options: Command, *flags: str | int | Path) -> Command:
    launcher: Command = [setup.program("tutti-run"), "-n", ranks, *options]
    return [*launcher, setup.program("train_mlp"), "--device", "cpu", *flags]


def own_recovery(setup: Setup, ranks: int, data: Path, epochs: int) -> tuple[float, float]:
    """The seconds from a kill until steps go on, and until an epoch ends that had not before."""
    options: Command = ["--min-ranks", 1, "--max-restarts", 1]
    with started(train(setup, ranks, options, "--data", data, "--epochs", 10**6), True) as job:
        await_line(job, f"epoch {epochs}/")
        killed = kill_rank_0(job)
        return await_line(job, "Going on") - killed, await_line(job, "epoch") - killed


def torch_recovery(setup: Setup, ranks: int, data: Path) -> float:
    program = first_step_program(setup, data)
    # In a shared store, restarted ranks would find the addresses of their forerunners.
    launcher = ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *setup.torchrun(ranks)]
    with started([*launcher, "--max-restarts=1", *program], True) as job:
        await_line(job, "first step")
        killed = kill_rank_0(job)
        return await_line(job, "first step") - killed


def milliseconds(seconds: Sequence[float]) -> str:
    low, middle, high = (figure(1000 * pick(seconds)) for pick in (min, median, max))
    return f"{middle} ({low} to {high})"


def recovery(setup: Setup) -> Section:
    lines, data = [], {}
    for ranks in (2, 5):
        runs = []
        # An epoch of this set is one step, so each step prints a line.
        with first_samples(setup, BATCH * ranks) as short:
            for round in range(setup.rounds(9)):
                _, new_step = own_recovery(setup, ranks, short, 300 + 17 * round)
                going_on, _ = own_recovery(setup, ranks, full_data(setup), 1)
                runs.append((going_on, new_step, torch_recovery(setup, ranks, short)))
        columns = list(zip(*runs, strict=True))
        lines.append([ranks, *map(milliseconds, columns)])
        data[str(ranks)] = runs
    header = ["Ranks", "Steps go on", "A new step is done", "torchrun's first step is done"]
    return Section(
        title="Getting over a loss",
        text=f"Milliseconds from the kill of rank 0, with their range.\n\n{table(header, lines)}",
        data=data,
    )


def cost(setup: Setup) -> Section:
    flags: Command = ["--data", full_data(setup), "--json", "--epochs", 6]
    jobs = {
        "elastic": train(setup, 2, ["--min-ranks", 1], *flags),
        "`--shard none`": train(setup, 2, [], *flags, "--shard", "none"),
        "`--shard auto`": train(setup, 2, [], *flags),
    }
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for round in range(setup.rounds(40)):
        for name in list(jobs)[:: -1 if round % 2 else 1]:
            rates[name].append(steady_rate(output_of(jobs[name])))
    lines = []
    for name in list(jobs)[1:]:
        ratios = sorted(
            own / plain for own, plain in zip(rates["elastic"], rates[name], strict=True)
        )
        low, high = ratios[len(ratios) // 4], ratios[3 * len(ratios) // 4]
        lines.append([name, f"{median(ratios):.1%}", f"{low:.1%} to {high:.1%}"])
    return Section(
        title="The speed of an elastic job, 2 ranks",
        text=table(["As a share of a plain job with", "Median", "Middle half of the pairs"], lines),
        data=rates,
    )
