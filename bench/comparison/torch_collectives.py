"""Times PyTorch's collectives on Gloo as tutti-bench times Tutti's. Arguments are sizes in bytes."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

Call = Callable[[], object]


def time_loop(source: torch.Tensor, call: Call, result: torch.Tensor, iterations: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for iteration in range(iterations):
        source.fill_(iteration % 2 + 1)
        call()
        result[::16].sum()
    seconds = torch.tensor((time.perf_counter() - start) / iterations)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def measure(size: int) -> None:
    block = torch.zeros(max(1, size // 4 // dist.get_world_size()))
    whole = torch.zeros(len(block) * dist.get_world_size())
    buffer = torch.zeros(size // 4)
    cases: dict[str, tuple[torch.Tensor, Call, torch.Tensor]] = {
        "all_reduce": (buffer, lambda: dist.all_reduce(buffer), buffer),
        "reduce_scatter": (whole, lambda: dist.reduce_scatter_tensor(block, whole), block),
        "all_gather": (block, lambda: dist.all_gather_into_tensor(whole, block), whole),
    }
    iterations = 4 if size < 1 << 20 else 1
    for name, (source, call, result) in cases.items():
        added = [
            time_loop(source, call, result, iterations)
            - time_loop(source, lambda: None, result, iterations)
            for _ in range(4)
        ]
        if dist.get_rank() == 0:
            time_us = statistics.median(added[1:]) * 1e6
            print(json.dumps({"collective": name, "size": size, "time_us": time_us}), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for argument in sys.argv[1:]:
        measure(int(argument))
    dist.destroy_process_group()
