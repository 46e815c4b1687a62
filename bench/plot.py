"""Draws the plots of a results.json from bench/compare.py."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from comparison.common import Result, Row, figure, size_label
from comparison.page import PLOTS

COLOURS = ["#0072b2", "#e69f00"]
PEER_COLOUR = "#999999"
PANELS = {
    "openmpi": "Open MPI, shared memory",
    "mpich": "MPICH, shared memory",
    "tcp": "Open MPI over TCP",
    "gloo": "PyTorch on Gloo",
}
SERIES = {"ordinary": "ordinary buffers", "allocated": "allocated buffers", "tcp": "tcp backend"}


def draw_ratios(axes: plt.Axes, peer: str, result: Result) -> None:
    series = {name: rows for name, rows in result["data"].items() if name in SERIES}
    sizes = sorted({row["size"] for rows in series.values() for row in rows})
    width = 0.8 / len(series)
    for index, (name, rows) in enumerate(series.items()):
        shift = (index - (len(series) - 1) / 2) * width
        places = [sizes.index(row["size"]) + shift for row in rows]
        ratios = [row["ratio"] for row in rows]
        bars = axes.bar(places, ratios, width, color=COLOURS[index], label=SERIES[name])
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], fontsize=8, padding=1)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label="as fast as the peer")
    axes.set_xticks(range(len(sizes)), [size_label(size) for size in sizes])
    axes.set(title=f"against {peer}", xlabel=result["processor"], ylabel="times the peer's speed")
    axes.margins(y=0.3)
    axes.legend(loc="upper center", ncols=3, frameon=False, fontsize=8, columnspacing=1)


def plot_all_reduce(results: dict[str, Result], path: Path) -> None:
    names = [name for name in PLOTS["all_reduce.png"] if name in results]
    if not names:
        return
    columns, rows = min(2, len(names)), (len(names) + 1) // 2
    canvas = plt.figure(figsize=(5.5 * columns, 3.2 * rows), layout="constrained")
    canvas.suptitle("All-reduce of float32 on 2 ranks (higher is better)")
    for place, name in enumerate(names, start=1):
        draw_ratios(canvas.add_subplot(rows, columns, place), PANELS[name], results[name])
    canvas.savefig(path)


def plot_training(result: Result, path: Path) -> None:
    models: dict[str, Row] = result["data"]
    canvas = plt.figure(figsize=(3.6 * len(models), 3), layout="constrained")
    canvas.suptitle("An MLP on Fashion-MNIST, samples per second (higher is better)")
    canvas.supxlabel(result["processor"], fontsize="medium")
    for place, (name, rates) in enumerate(models.items(), start=1):
        axes = canvas.add_subplot(1, len(models), place, title=name, yticks=[])
        values = [rates["tutti"], rates["pytorch"]]
        bars = axes.bar(["Tutti", "PyTorch DDP"], values, 0.6, color=[COLOURS[0], PEER_COLOUR])
        axes.bar_label(bars, [figure(value) for value in values], padding=2)
        axes.spines["left"].set_visible(False)
        axes.margins(y=0.15)
    canvas.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    plt.switch_backend("agg")
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 110})
    plot_all_reduce(results, args.folder / "all_reduce.png")
    if "training" in results:
        plot_training(results["training"], args.folder / "training.png")


if __name__ == "__main__":
    main()
