"""Registers the backend "tutti" with PyTorch, which finds this module by its entry points.

It stands outside the package `tutti`, so that a program that never names the backend loads nothing.
"""

from typing import Any


def _create(options: Any, _backend_options: Any) -> Any:
    from tutti._pytorch.backend import create

    return create(options)


def register() -> None:
    import torch.distributed as dist

    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu"])


def register_early() -> None:
    """Runs in every `import torch`, which an exception here would break."""
    import torch

    # Later versions register a backend when it is named, and older ones cannot run this one.
    if torch.__version__.startswith("2.13.") and torch.distributed.is_available():
        register()
