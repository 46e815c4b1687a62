"""What the PyTorch programs share. Like them, it needs no package but PyTorch."""

import contextlib
import gzip
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn

#: The exit code that tells tools/gpu-check.sh that a program cannot run on this machine.
SKIPPED = 77


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(SKIPPED)


def require_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        skip("this PyTorch cannot use a GPU")


def start_gloo_at_its_best() -> None:
    """Keeps Gloo's threads from preempting each other, and gives each rank its share of the cores.

    Gloo's epoll thread only tries a connection's lock, and polls again if that fails. When a
    message wakes it on the core of the worker that holds the lock, it preempts that worker and
    spins until the scheduler's next tick. A SCHED_BATCH thread preempts nobody when it wakes.
    """
    cores = sorted(os.sched_getaffinity(0))
    place, ranks = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    share = max(1, len(cores) // ranks)
    first = place * share % len(cores)
    # The threads that Gloo starts inherit both settings.
    os.sched_setaffinity(0, cores[first : first + share])
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    dist.init_process_group("gloo")
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def job(backend: str = "gloo") -> Iterator[None]:
    """Joins the launcher's job, if there is one. GLOO_AS_IT_COMES=1 leaves Gloo's threads alone."""
    torch.set_num_threads(1)
    if "RANK" not in os.environ:
        yield
        return
    if backend == "gloo" and os.environ.get("GLOO_AS_IT_COMES") != "1":
        start_gloo_at_its_best()
    else:
        dist.init_process_group(backend)
    yield
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def barrier() -> None:
    if dist.is_initialized():
        dist.barrier()


def data_parallel(module: nn.Module) -> nn.Module:
    if not dist.is_initialized():
        return module
    return nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)


def shuffled(count: int, epoch: int, seed: int = 0, drop_last: bool = False) -> Tensor:
    """The indices of this rank's samples in an epoch."""
    if world_size() == 1:  # The sampler's order, without its Python list, which a GPU would await.
        return torch.randperm(count, generator=torch.Generator().manual_seed(seed + epoch))
    sampler = torch.utils.data.DistributedSampler(
        range(count), world_size(), rank(), seed=seed, drop_last=drop_last
    )
    sampler.set_epoch(epoch)
    return torch.tensor(list(sampler))


def read_fashion_mnist(folder: Path, split: str, device: str = "cpu") -> tuple[Tensor, Tensor]:
    """Images as bytes of shape [count, 1, 28, 28], and their labels."""

    def elements(name: str, header_size: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_size).to(device)

    return elements("images-idx3", 16).view(-1, 1, 28, 28), elements("labels-idx1", 8).long()


def as_floats(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images / 255


def report(**fields: float) -> None:
    if rank() == 0:
        print(json.dumps(fields), flush=True)
