"""Plots the losses in the --json output of train_mlp or train_gpt2. It needs Matplotlib."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

LABELS = {"loss": "training", "validation_loss": "validation", "test_loss": "test"}


def read_rows(path: Path) -> tuple[str, dict[int, dict[str, Any]]]:
    """Gives "step" or "epoch", and the rows by that number. Of a repeated row the last counts."""
    unit, rows = "", {}
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.lstrip().startswith("{"):
            continue  # A note, where standard error went to the same file.
        try:
            row = json.loads(line)
        except json.JSONDecodeError:
            print(f"{path}, line {number}: left out, since it is not JSON", file=sys.stderr)
            continue
        if row.get("step") is not None:
            unit, rows[row["step"]] = "step", row
        elif row.get("epoch") is not None:
            unit, rows[row["epoch"] + 1] = "epoch", row
    if not rows:
        sys.exit(f"{path} has no rows. Write it with a trainer's --json, as UTF-8.")
    return unit, dict(sorted(rows.items()))


def plot(paths: list[Path], output: Path) -> None:
    runs = [(path, *read_rows(path)) for path in paths]
    if len({unit for _, unit, _ in runs}) > 1:
        sys.exit("Some files count steps and others epochs. Plot each trainer's runs apart.")
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for path, _, rows in runs:
        for key, label in LABELS.items():
            losses = {at: row[key] for at, row in rows.items() if row.get(key) is not None}
            if losses:
                style = ".-" if len(losses) <= 50 else "-"
                name = f"{path}, {label}" if len(runs) > 1 else label
                axes.plot(list(losses), list(losses.values()), style, linewidth=1, label=name)
    axes.set(xlabel=runs[0][1], ylabel="loss")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version="0.1.0")
    parser.add_argument("runs", type=Path, nargs="+", metavar="JSON", help="a file for each run")
    parser.add_argument("--output", type=Path, default="loss.png", help="default: loss.png")
    args = parser.parse_args()
    try:
        plot(args.runs, args.output)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
