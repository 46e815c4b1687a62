"""Process groups on forked ranks. Importing this skips a module's tests where PyTorch is missing."""

from datetime import timedelta

import pytest

from ranks import on_processes

torch = pytest.importorskip("torch")
dist = torch.distributed

VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
needs_2_14 = pytest.mark.skipif(VERSION < (2, 14), reason="needs PyTorch 2.14")


class Final(str):
    """A rank's result, after which it stays in its group and makes no further call."""


def plain(value):
    """Tensors as their type, shape and bits."""
    if isinstance(value, torch.Tensor):
        flat = value.detach().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
        return str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy().tobytes()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def in_group(size, body, backend="tutti", timeout=60):
    """Gives each rank's result of `body(rank)`, as `on_processes` does."""

    def run(rank):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        dist.init_process_group(backend, timeout=timedelta(seconds=timeout))
        assert dist.get_world_size() == size and dist.get_backend() == backend
        result = plain(body(rank))
        if not isinstance(result, Final):
            dist.barrier()
            dist.destroy_process_group()
        return "ok" if result is None else result

    return on_processes(size, run)


def expect_ok(size, body, **options):
    results = in_group(size, body, **options)
    assert results == ["ok"] * size, results


def expect_gloos_bits(size, body):
    ours = in_group(size, body)
    assert all(isinstance(result, list | dict) and result for result in ours), ours
    assert ours == in_group(size, body, "gloo")
