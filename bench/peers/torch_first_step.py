"""Runs the PyTorch script that is its first argument, and halts it after one optimizer step."""

import runpy
import sys
import time

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook


def halt(*_: object) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        print("first step", flush=True)
    time.sleep(60)
    sys.exit(1)


if __name__ == "__main__":
    register_optimizer_step_post_hook(halt)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
