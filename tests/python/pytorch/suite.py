"""Runs PyTorch's own tests of a backend on Tutti, and prints their outcomes as one line of JSON.

    python suite.py tutti|gloo [TEST...]

With `gloo` it runs the larger set that PyTorch keeps for Gloo, still on Tutti.
"""

import json
import multiprocessing
import os
import sys
import unittest

import torch.distributed as dist
from torch.testing._internal.common_distributed import DistTestCases

selection, *chosen = sys.argv[1:]
os.environ.update(BACKEND=selection, WORLD_SIZE="3")
for feature in ("ddp", "subgroup", "plugin"):
    DistTestCases.backend_feature[feature].add("tutti")

# It decides what to skip as it loads, and which backend to start as each test runs.
from torch.testing._internal.distributed import distributed_test  # noqa: E402

distributed_test.BACKEND = os.environ["BACKEND"] = "tutti"


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    def run_test(self, *args):
        assert dist.get_backend() == "tutti" and dist.get_world_size() == 3
        if "accumulate_gradients" in self._testMethodName:
            distributed_test.BACKEND = selection  # They make a CPU model only under Gloo's name.
        super().run_test(*args)


names = chosen or unittest.TestLoader().getTestCaseNames(Suite)
outcomes = {}
for test in names:
    result = unittest.TestResult()
    unittest.TestSuite([Suite(test)]).run(result)
    for _, trace in result.errors + result.failures:
        print(f"==== {test}\n{trace}")
    if not result.skipped:
        outcomes[test] = result.wasSuccessful()
print(json.dumps(outcomes))
