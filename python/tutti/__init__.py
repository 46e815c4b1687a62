"""Collective communication on NumPy arrays, and on whatever else has a buffer or DLPack."""

from . import _core
from ._communicator import Communicator
from ._errors import Error, ErrorKind
from ._init import init
from ._options import Op
from ._sampler import DistributedSampler, SamplerState
from ._work import Work

__version__: str = _core.version

__all__ = [
    "Communicator",
    "DistributedSampler",
    "Error",
    "ErrorKind",
    "Op",
    "SamplerState",
    "Work",
    "init",
]
