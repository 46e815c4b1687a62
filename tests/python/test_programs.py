"""The installed package as whole programs use it, from their start to their exit."""

import importlib.metadata
import re
import sys

import pytest

import tutti
from ranks import ROOT, SCRIPTS, run_program

START = "import numpy as np, threading, tutti\nworld = tutti.init()\nassert world.size == 2\n"


def on_two_ranks(code, **expected):
    return run_program(SCRIPTS / "tutti-run", "-n", 2, sys.executable, "-c", code, **expected)


def test_the_package_stands_alone_and_brings_its_programs():
    assert not tutti.__file__.startswith(str(ROOT / "python"))
    assert tutti.__version__ == importlib.metadata.version("tutti-comm")
    for binary in (tutti._core.__file__, SCRIPTS / "tutti-run", SCRIPTS / "tutti-bench"):
        needed = re.findall(r"NEEDED.*\[lib([a-z+_]+)", run_program("readelf", "-d", binary))
        assert "c" in needed and set(needed) <= {"c", "m", "gcc_s", "stdc++", "ssl", "crypto"}
    assert run_program(SCRIPTS / "tutti-run", "--version") == f"{tutti.__version__}\n"
    bench = [SCRIPTS / "tutti-bench", "all_reduce", "--sizes", "1K", "--json"]
    assert '"wrong":0' in run_program(SCRIPTS / "tutti-run", "-n", 2, *bench).replace(" ", "")


def test_the_example_learns():
    output = run_program(
        SCRIPTS / "tutti-run", "-n", 3, sys.executable, ROOT / "examples/python/regression.py"
    )
    losses = [float(loss) for loss in re.findall(r"loss (\S+) on 3 ranks", output)]
    assert losses[-1] < 0.02 < losses[0]


def test_the_manuals_program_runs():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    assert "0.5 on shm" in on_two_ranks(code)


def test_an_uncaught_exception_reaches_the_other_ranks():
    output = on_two_ranks(
        START + "if world.rank == 1: world.barrier_async(); raise KeyError('no such sample')\n"
        "world.receive_any(np.zeros(1))",
        status=1,
    )
    assert "rank 1 aborted the job: KeyError: 'no such sample'" in output


def test_an_early_exit_gives_up_on_a_send_that_nobody_receives():
    output = on_two_ranks(
        START + "if world.rank == 1: world.send_async(np.zeros(1 << 22), 0); raise SystemExit(1)\n"
        "world.barrier()",
        status=1,
    )
    assert "a call that it has started cannot end" in output


@pytest.mark.parametrize("backend", ["shm", "tcp"])
def test_an_exit_finishes_sends_and_waits_for_no_receive(backend):
    output = on_two_ranks(
        START
        + """
data = np.full(1 << 22, 7 - world.rank)
world.receive_any_async(np.zeros(1), tag=5).add_done_callback(lambda work: None)
def listen():
    try:
        world.receive_any(np.zeros(1), tag=6)
    except tutti.Error:
        pass
if world.rank == 0:
    threading.Thread(target=listen, daemon=True).start()
    world.send_async(data, 1)
else:
    world.receive(data, 0)
    print("got", data[-1])
""",
        TUTTI_BACKEND=backend,
    )
    assert output.split() == ["got", "7"]
