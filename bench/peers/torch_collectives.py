"""Times PyTorch's collectives on float32 as tutti-bench times Tutti's. Start it with torchrun.

It prints lines of "BYTES MICROSECONDS COLLECTIVE". The variable BACKEND replaces Gloo.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

import support
import torch
import torch.distributed as dist
from torch import Tensor

Call = Callable[[], object]


def prepare(collective: str, size: int) -> tuple[Tensor, Call, Tensor]:
    """The input, the call and the result."""
    if collective == "all_reduce":
        buffer = torch.zeros(size // 4)
        return buffer, lambda: dist.all_reduce(buffer), buffer
    block = torch.zeros(max(1, size // 4 // dist.get_world_size()))
    whole = torch.zeros(len(block) * dist.get_world_size())
    if collective == "reduce_scatter":
        return whole, lambda: dist.reduce_scatter_tensor(block, whole), block
    return block, lambda: dist.all_gather_into_tensor(whole, block), whole


def time_loop(source: Tensor, call: Call, result: Tensor, iterations: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for iteration in range(iterations):
        source.fill_(iteration % 2 + 1)
        call()
        result[::16].sum()
    seconds = torch.tensor((time.perf_counter() - start) / iterations)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def time_call(collective: str, size: int, is_slow: bool) -> float:
    source, call, result = prepare(collective, size)
    if is_slow:
        rounds, iterations = 3, 4 if size < 1 << 20 else 1
    else:
        rounds, iterations = 5, (16 << 20) // (size + (256 << 10)) + 1
    _warm_up, *added = (
        time_loop(source, call, result, iterations)
        - time_loop(source, lambda: None, result, iterations)
        for _ in range(1 + rounds)
    )
    return statistics.median(added)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", type=int, help="in bytes")
    parser.add_argument(
        "--collectives",
        nargs="+",
        choices=["all_reduce", "reduce_scatter", "all_gather"],
        default=["all_reduce"],
    )
    parser.add_argument("--slow", action="store_true", help="make few calls, for a slow network")
    args = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this program with torchrun or tutti-run")
    with support.job(os.environ.get("BACKEND", "gloo")):
        for size in args.sizes:
            for collective in args.collectives:
                seconds = time_call(collective, size, args.slow)
                if support.rank() == 0:
                    print(size, f"{seconds * 1e6:.2f}", collective, flush=True)


if __name__ == "__main__":
    main()
