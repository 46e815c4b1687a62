"""Whole programs that name the backend and import nothing of Tutti's, and PyTorch's own suite."""

import json
import re
import sys
from pathlib import Path

import pytest

from groups import needs_2_14
from ranks import ROOT, SCRIPTS, free_port, run_program

EXAMPLE = ROOT / "examples/python/torch_ddp.py"
SPAWNER = f"""
import os, runpy, sys, torch.multiprocessing

def run(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    runpy.run_path({str(EXAMPLE)!r})

if __name__ == "__main__":
    assert "tutti" not in sys.modules
    torch.multiprocessing.spawn(run, nprocs=2)
"""


@pytest.mark.parametrize("launcher", ["tutti-run", "torchrun", "spawn"])
def test_each_launcher_runs_the_example(launcher, tmp_path):
    (tmp_path / "spawner.py").write_text(SPAWNER)
    with free_port() as port:
        torchrun = ["torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
        command = {
            "tutti-run": [SCRIPTS / "tutti-run", "-n", 2, sys.executable, EXAMPLE],
            "torchrun": [sys.executable, "-m", *torchrun, "--master-addr=127.0.0.1", EXAMPLE],
            "spawn": [sys.executable, tmp_path / "spawner.py"],
        }[launcher]
        output = run_program(
            *command, **({"MASTER_PORT": str(port)} if launcher == "spawn" else {})
        )
    assert "loss 0.00" in output and "on 2 ranks of tutti" in output


# Each of these asks for something that only Gloo can give.
LEFT_TO_GLOO = {
    "test_ddp_logging_data_cpu",  # PyTorch calls every outside backend "custom" there.
    "test_monitored_barrier_gloo",  # These three compare the words of an error.
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    "test_sparse_all_reduce_sum",
}


@needs_2_14
def test_pytorchs_own_suite():
    """The tests that it keeps for Gloo include all those for outside backends."""
    output = run_program(sys.executable, Path(__file__).with_name("suite.py"), "gloo", limit=600)
    outcomes = json.loads(re.search(r'^{"test_.*', output, re.M)[0])
    assert len(outcomes) >= 90
    assert {test for test in outcomes if not outcomes[test]} <= LEFT_TO_GLOO, output
