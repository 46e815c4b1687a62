"""The PyTorch programs that bench/compare.py races."""

import gzip
import json
import os
import random
import sys

import pytest

from ranks import ROOT, SCRIPTS, run_program

pytest.importorskip("torch")

PEERS = ROOT / "bench/peers"
LIST_THREADS = """
import json, os, pathlib, support
with support.job():
    support.barrier()
    threads = [
        [(task / "comm").read_text().strip(), os.sched_getscheduler(int(task.name))]
        for task in pathlib.Path("/proc/self/task").iterdir()
    ]
    support.report(threads=threads, main=os.sched_getscheduler(0), cores=len(os.sched_getaffinity(0)))
"""


def rows_of_two_ranks(*words, **variables):
    command = [SCRIPTS / "tutti-run", "-n", 2, sys.executable, *words]
    output = run_program(*command, GLOO_SOCKET_IFNAME="lo", **variables)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def test_the_gpt2_peer_repeats_the_recorded_run_of_transformers():
    safetensors = pytest.importorskip("safetensors.torch")
    folder = ROOT / "tests/data/gpt2"
    flags = ["--seq-len", 8, "--batch-size", 4, "--lr", 0.01, "--seed", 5, "--max-steps", 8]
    rows = rows_of_two_ranks(
        PEERS / "torch_gpt2.py", "--init", folder, "--data", folder / "ids.npy", *flags
    )
    recorded = safetensors.load_file(folder / "run.safetensors")["losses"].tolist()
    assert [row["loss"] for row in rows] == pytest.approx(recorded, abs=1e-4)


def test_the_mlp_peer_learns_the_same_from_images_that_stay_bytes(tmp_path):
    pixels, labels = random.Random(0).randbytes(10 * 784), bytes(range(10))
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels))

    def losses(*flags):
        rows = rows_of_two_ranks(PEERS / "torch_mlp.py", "--data", tmp_path, *flags)
        return [row["last_loss"] for row in rows]

    first, *_, last = as_floats = losses()
    assert last < first < 2.5
    assert losses("--keep-bytes") == as_floats


@pytest.mark.parametrize("as_it_comes", [False, True])
def test_gloos_threads_get_their_setting(as_it_comes):
    variables = {"PYTHONPATH": str(PEERS), "GLOO_AS_IT_COMES": str(int(as_it_comes))}
    (row,) = rows_of_two_ranks("-c", LIST_THREADS, **variables)
    policies = {policy for name, policy in row["threads"] if "gloo" in name}
    assert policies == {os.SCHED_OTHER if as_it_comes else os.SCHED_BATCH}
    assert row["main"] == os.SCHED_OTHER
    cores = len(os.sched_getaffinity(0))
    assert row["cores"] == (cores if as_it_comes else max(1, cores // 2))
