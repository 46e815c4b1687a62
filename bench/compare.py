#!/usr/bin/env python3
"""Compares Tutti with whichever peers are installed, and writes tables and plots.

The output folder gets results.json, results.md and the plots. Sections that are not run keep
their earlier results. Use a quiet machine. docs/performance.md describes the method.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from comparison import (
    cluster,
    cnn,
    collectives,
    elastic,
    encryption,
    gpt2,
    network,
    pytorch_backend,
    reading,
    scale,
    training,
)
from comparison.common import ROOT, Missing, Section, Setup, describe_machine, table

SECTIONS: dict[str, Callable[[Setup], Section]] = {
    "openmpi": collectives.against_open_mpi,
    "mpich": collectives.against_mpich,
    "crowded": collectives.crowded,
    "others": collectives.other_collectives,
    "tcp": collectives.over_tcp,
    "gloo": collectives.against_gloo,
    "mpi-backend": collectives.mpi_backend,
    "training": training.against_pytorch,
    "cnn": cnn.against_pytorch,
    "scaling": training.against_independent_runs,
    "startup": training.start_up,
    "sharding": training.sharding,
    "gpt2": gpt2.against_pytorch,
    "lengths": gpt2.varying_lengths,
    "reading": reading.growth,
    "overlap": network.overlap,
    "bytes": cluster.bytes_between_hosts,
    "link": cluster.share_of_link,
    "cluster": cluster.against_peers,
    "traffic": network.traffic,
    "scale": scale.large_jobs,
    "encryption": encryption.cost,
    "recovery": elastic.recovery,
    "elastic": elastic.cost,
    "backend": pytorch_backend.against_gloo,
}


def as_markdown(machine: str, sections: list[Section]) -> str:
    rows = [[goal["work"], goal["measured"]] for section in sections for goal in section["goals"]]
    parts = [f"Measured on {machine}.", table(["Work", "Measured"], rows)]
    parts += [f"### {section['title']}\n\n{section['text']}" for section in sections]
    return "\n\n".join(parts) + "\n"


def publish(text: str, folder: Path) -> None:
    page = ROOT / "docs/performance.md"
    start, end = "<!-- results -->\n", "<!-- end of results -->"
    before, _, rest = page.read_text().partition(start)
    (page.parent / "plots").mkdir(exist_ok=True)
    images = ""
    for plot in sorted(folder.glob("*.png")):
        shutil.copy(plot, page.parent / "plots")
        images += f"![{plot.stem}](plots/{plot.name})\n\n"
    page.write_text(before + start + images + text + rest[rest.index(end) :])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--out", type=Path, help="default: BUILD/comparison")
    parser.add_argument(
        "--peers", type=Path, help="has torch_mlp.py, torch_gpt2.py and torch_allreduce.py"
    )
    parser.add_argument("--python", default=sys.executable, help="has PyTorch and Matplotlib")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--gpt2", type=Path, help="the folder of the published distilgpt2")
    parser.add_argument("--text", type=Path, help="a text of a megabyte or more, for GPT-2")
    parser.add_argument("--quick", action="store_true", help="only try each instrument out")
    parser.add_argument("--prepare", action="store_true", help="only build, for MPICH too")
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    if args.quick and args.publish:
        parser.error("the figures of a --quick run are not fit to --publish")
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if args.peers and not (args.peers / "torch_mlp.py").exists():
        parser.error(f"there is no torch_mlp.py in {args.peers}")
    if not (args.build / "CMakeCache.txt").exists():
        parser.error(f"{args.build} is no build folder; run tools/quickstart.sh first")
    return args


def main() -> int:
    args = parse_arguments()
    setup = Setup(
        args.build.resolve(), args.peers, args.python, args.data, args.quick, args.gpt2, args.text
    )
    if args.prepare:
        subprocess.run(["cmake", "--build", setup.build], check=True)
        try:
            collectives.build_for_mpich(setup)
        except Missing as reason:
            print(f"no build for MPICH: {reason}", file=sys.stderr)
        return 0

    out = args.out or setup.build / ("comparison-quick" if args.quick else "comparison")
    out.mkdir(parents=True, exist_ok=True)
    saved = out / "results.json"
    results: dict[str, Section] = json.loads(saved.read_text()) if saved.exists() else {}
    status = 0
    for name in args.sections or SECTIONS:
        start = time.monotonic()
        results.pop(name, None)
        try:
            results[name] = SECTIONS[name](setup)
            verdict = f"{time.monotonic() - start:.0f} s"
        except Missing as reason:
            verdict = f"skipped: {reason}"
        except RuntimeError as error:
            verdict, status = f"FAILED: {error}", 1
        print(f"{name}: {verdict}", file=sys.stderr, flush=True)
        saved.write_text(json.dumps(results, indent=1))

    text = as_markdown(describe_machine(), [results[name] for name in SECTIONS if name in results])
    (out / "results.md").write_text(text)
    print(text)
    if setup.can_import("matplotlib"):
        status |= subprocess.run([setup.python, ROOT / "bench/plot.py", saved, out]).returncode
    else:
        print(f"plots: skipped: {setup.python} has no Matplotlib", file=sys.stderr)
    if args.publish:
        publish(text, out)
    return status


if __name__ == "__main__":
    sys.exit(main())
