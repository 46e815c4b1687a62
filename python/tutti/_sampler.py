from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._communicator import Communicator
from ._errors import refusal
from ._options import native_options

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def _unsigned(name: str, value: int) -> int:
    if not 0 <= value < 2**64:
        raise refusal(f"{name} is {value}. It must be from 0 to 2**64 - 1.")
    return value


class SamplerState(NamedTuple):
    """A place in the order of samples. It is the same on all ranks, and serves any number."""

    seed: int
    epoch: int
    cursor: int


# A pickle names the module, and this one is private.
SamplerState.__module__ = "tutti"


class DistributedSampler:
    """Deals the indices below `size` to the ranks exactly as PyTorch's sampler of this name does.

    Making one is a collective. The options are those of `SamplerOptions` in <tutti/sampler.h>.
    """

    def __init__(
        self,
        world: Communicator,
        size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        exact: bool = False,
        constant_memory: bool = False,
    ) -> None:
        options = (shuffle, _unsigned("seed", seed), drop_last, exact, constant_memory)
        self._sampler = _core.Sampler(
            world._group, _unsigned("size", size), *options, native_options()
        )

    def batches(self, batch_size: int) -> Iterator[NDArray[np.int64]]:
        """This rank's batches in the rest of the epoch.

        A loop that runs to its end begins the next epoch. After a `break`, the next one carries on.
        """
        import numpy as np

        loop = self._sampler.batches(_unsigned("batch_size", batch_size))
        return (np.frombuffer(indices, np.int64) for indices in iter(loop.next, None))

    def steps_per_epoch(self, batch_size: int) -> int:
        return self._sampler.steps_per_epoch(_unsigned("batch_size", batch_size))

    @property
    def state(self) -> SamplerState:
        return SamplerState(*self._sampler.state())

    @state.setter
    def state(self, state: SamplerState) -> None:
        self._sampler.set_state(*state)
