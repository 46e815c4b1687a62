#!/usr/bin/env python3
"""Compares Tutti with MPI and PyTorch, and writes tables and plots.

It builds, finds or installs what each section needs, and says what it skips. The output folder
gets results.json, results.md and the plots. Sections that are not run keep their earlier results.
Use a quiet machine. docs/performance.md describes the method.
"""

import argparse
import json
import shutil
import signal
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
    gemm,
    gpt2,
    network,
    page,
    pytorch_backend,
    race,
    reading,
    scale,
    supplies,
    training,
)
from comparison.common import ROOT, Missing, Result, Section, Setup, can_import, cores
from comparison.processor import describe_processor

SECTIONS: dict[str, Callable[[Setup], Section]] = {
    "openmpi": collectives.against_open_mpi,
    "mpich": collectives.against_mpich,
    "race": race.two_ranks,
    "race-many": race.many_ranks,
    "crowded": collectives.crowded,
    "others": collectives.other_collectives,
    "tcp": collectives.over_tcp,
    "gloo": collectives.against_gloo,
    "mpi-backend": collectives.mpi_backend,
    "training": training.against_pytorch,
    "scaling": training.against_independent_runs,
    "startup": training.start_up,
    "sharding": training.sharding,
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
    "gemm": gemm.against_libraries,
    "gpt2": gpt2.against_pytorch,
    "lengths": gpt2.varying_lengths,
    "cnn": cnn.against_pytorch,
    "backend": pytorch_backend.against_gloo,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--out", type=Path, help="default: BUILD/comparison")
    parser.add_argument("--peers", type=Path, help="has programs that replace those of bench/peers")
    parser.add_argument("--python", help="has PyTorch and Matplotlib; default: tools/pytorch.sh's")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--gpt2", type=Path, help="the folder of the published distilgpt2")
    parser.add_argument("--text", type=Path, help="a text of a megabyte or more, for GPT-2")
    parser.add_argument("--quick", action="store_true", help="only try each instrument out")
    parser.add_argument("--prepare", action="store_true", help="only build and install")
    parser.add_argument(
        "--publish",
        action="store_true",
        help="put the sections of this run into docs/performance.md",
    )
    args = parser.parse_args()
    if args.quick and args.publish:
        parser.error("the figures of a --quick run are not fit to --publish")
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if args.peers and not (args.peers / "torch_mlp.py").exists():
        parser.error(f"there is no torch_mlp.py in {args.peers}")
    if args.python and not shutil.which(args.python):
        parser.error(f"there is no program {args.python}; give --python the path of a Python")
    if not (args.build / "CMakeCache.txt").exists():
        is_default = args.build == parser.get_default("build")
        configure = "tools/setup.sh && cmake --preset release --log-level=WARNING"
        if not (is_default and supplies.builds("sh", "-c", configure)):
            parser.error(f"{args.build} is no build folder; run tools/quickstart.sh first")
    return args


def prepare(setup: Setup) -> int:
    if not supplies.builds("cmake", "--build", setup.build):
        return 1
    steps: dict[str, Callable[[], object]] = {
        "the build for MPICH": lambda: collectives.build_for_mpich(setup),
        "the newest MPI libraries": lambda: race.prepare(setup),
        "oneDNN and OpenBLAS": gemm.install_peers,
        "distilgpt2": setup.gpt2,
        "the text": setup.text,
        "Tutti's Python package": setup.with_tutti_package,
    }
    status = 0
    for name, step in steps.items():
        try:
            step()
        except Missing as reason:
            print(f"{name}: skipped: {reason}", file=sys.stderr)
        except RuntimeError as error:
            print(f"{name}: FAILED: {error}", file=sys.stderr)
            status = 1
    return status


def load_results(path: Path) -> dict[str, Result]:
    results: dict[str, Result] = json.loads(path.read_text()) if path.exists() else {}
    for result in results.values():
        result.setdefault("processor", "a processor that was not recorded")
    return results


def draw_plots(setup: Setup, saved: Path) -> int:
    try:
        has_own = not setup.named_python and can_import(sys.executable, "matplotlib")
        python = sys.executable if has_own else setup.python("matplotlib")
    except Missing as reason:
        print(f"plots: skipped: {reason}", file=sys.stderr)
        return 0
    return subprocess.call([python, ROOT / "bench/plot.py", saved, saved.parent])


def main() -> int:
    # Unwinds as after Ctrl-C, so that no job or network namespace is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    args = parse_arguments()
    setup = Setup(
        args.build.resolve(), args.data, args.quick, args.peers, args.python, args.gpt2, args.text
    )
    if args.prepare:
        return prepare(setup)

    out = args.out or setup.build / ("comparison-quick" if args.quick else "comparison")
    out.mkdir(parents=True, exist_ok=True)
    saved = out / "results.json"
    results, measured, status = load_results(saved), [], 0
    for name in args.sections or SECTIONS:
        start = time.monotonic()
        results.pop(name, None)
        try:
            results[name] = {**SECTIONS[name](setup), "processor": describe_processor(len(cores()))}
            measured.append(name)
            verdict = f"{time.monotonic() - start:.0f} s"
        except Missing as reason:
            verdict = f"skipped: {reason}"
        except RuntimeError as error:
            verdict, status = f"FAILED: {error}", 1
        print(f"{name}: {verdict}", file=sys.stderr, flush=True)
        saved.write_text(json.dumps(results, indent=1))

    text = "\n".join(page.as_markdown(results[name]) for name in SECTIONS if name in results)
    (out / "results.md").write_text(text)
    print(text)
    for plot, shown in page.PLOTS.items():
        if set(shown) & set(args.sections or SECTIONS):
            (out / plot).unlink(missing_ok=True)
    if any(name in results for shown in page.PLOTS.values() for name in shown):
        status |= draw_plots(setup, saved)
    if args.publish:
        page.publish(ROOT / "docs/performance.md", measured, results, list(SECTIONS), out)
    return status


if __name__ == "__main__":
    sys.exit(main())
