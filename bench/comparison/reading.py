"""How the time and memory to read a data set grow with its rows."""

import os
import random
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from .common import Section, Setup, table

FEATURES = 20
BLOCK_ROWS = 1000
MIB = 1 << 20


def write_files(folder: Path, rows: int) -> dict[str, Path]:
    draw = random.Random(0)
    block = [[draw.gauss(0, 1) for _ in range(FEATURES)] + [row % 3] for row in range(BLOCK_ROWS)]
    text = "".join(",".join(f"{value:.5f}" for value in row) + "\n" for row in block)
    numbers = b"".join(struct.pack(f"<{len(row)}d", *row) for row in block)
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({rows}, {FEATURES + 1})}}"
    contents = {
        "CSV": (b"", text.encode()),
        "CSV with decimal commas": (b"", text.replace(",", ";").replace(".", ",").encode()),
        "`.npy`, float64": (b"\x93NUMPY\1\0\x76\0" + f"{header:117}\n".encode(), numbers),
    }
    paths = {name: folder / str(index) for index, name in enumerate(contents)}
    for name, (start, repeated) in contents.items():
        with paths[name].open("wb") as file:
            file.writelines([start] + [repeated] * (rows // BLOCK_ROWS))
    return paths


def read_once(setup: Setup, path: Path) -> tuple[float, int]:
    """The seconds and the peak memory of a whole run of no epochs."""
    command = [str(setup.program("train_mlp")), "--device=cpu", "--epochs=0", f"--data={path}"]
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"train_mlp could not read {path}")
    return time.monotonic() - start, usage.ru_maxrss << 10


def growth(setup: Setup) -> Section:
    lines, data = [], {}
    for rows in (1000, 10_000) if setup.quick else (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for name, path in write_files(Path(folder), rows).items():
                runs = [read_once(setup, path) for _ in range(setup.rounds(3))]
                seconds, memory = (median(column) for column in zip(*runs, strict=True))
                data[f"{name}, {rows}"] = runs
                file_mib, peak_mib = (f"{n / MIB:.0f} MiB" for n in (path.stat().st_size, memory))
                lines.append([name, f"{rows:,}", file_mib, f"{seconds:.2f} s", peak_mib])
    return Section(
        title=f"Reading rows of {FEATURES} features",
        text=table(["Format", "Rows", "File", "Time", "Peak memory"], lines),
        data=data,
    )
