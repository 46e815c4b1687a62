"""The backend's life, and the two shapes in which PyTorch takes it."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .._communicator import Communicator
from .._errors import Error, ErrorKind
from .._init import init
from .._work import drop_ended_calls, finish_calls
from .collectives import Collectives
from .order import Order
from .store import StoreAllGather
from .work import hand_out_own_work

# Under TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the C++ half of a backend alive.
_worlds: dict[_Group, Communicator] = {}


class _Group(Collectives):
    """Each process group is a job of its own, since only its members are asked to make it."""

    @property
    def _world(self) -> Communicator:
        if self not in _worlds:
            message = "this process group was destroyed. Make no call after destroy_process_group."
            raise Error(message, ErrorKind.INVALID_STATE)
        return _worlds[self]

    def _join(self, options: Any) -> None:
        rank, size = options.group_rank, options.group_size
        self._members = list(options.global_ranks_in_group) or list(range(size))
        self._timeout = options.timeout.total_seconds()
        self._indebted = []
        self._order = Order()
        all_gather = StoreAllGather(options.store, rank, size, self._timeout)
        try:
            _worlds[self] = init(
                rank=rank, size=size, timeout=self._timeout, min_ranks=0, all_gather=all_gather
            )
        except Error as error:
            raise self._explain(error) from None

    def _explain(self, error: Error) -> Error:
        """Puts an error into PyTorch's terms."""
        text = str(error).replace("raise TUTTI_TIMEOUT", "raise the timeout of the group")
        if error.ranks and self._members != list(range(len(self._members))):
            text += f"\nThese ranks count within the group of the global ranks {self._members}."
        return Error(text, error.kind, sorted(self._members[rank] for rank in error.ranks))

    def getBackendName(self) -> str:
        return "tutti"

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def _get_sequence_number_for_group(self) -> int:
        return self._order.collectives

    def _set_sequence_number_for_group(self) -> None:
        """Tutti numbers and compares the calls itself."""

    def abort(self) -> None:
        self._world.abort("PyTorch aborted the process group.")

    def shutdown(self) -> None:
        """As on Gloo, it waits for no other rank to do the same."""
        if self not in _worlds:
            return
        world = self._world
        finish_calls(world._callbacks)
        world._callbacks.flush()
        world._group.cancel("the process group was destroyed while this call was pending.")
        world._callbacks.flush()
        self._indebted.clear()
        drop_ended_calls()
        del _worlds[self]


class _Backend(_Group, c10d.Backend):
    """From PyTorch 2.14 on."""

    def __init__(self, options: Any) -> None:
        c10d.Backend.__init__(self, options.group_rank, options.group_size)
        self._join(options)

    # PyTorch crashes unless the class has all of these.
    supports_coalescing = property(lambda self: False)
    supports_reconfigure = property(lambda self: False)
    supports_shrinking = property(lambda self: False)
    supports_splitting = property(lambda self: False)
    supports_time_estimate = property(lambda self: False)
    supports_window = property(lambda self: False)


class _ProcessGroup(_Group, dist.ProcessGroup):
    """PyTorch 2.13 lets Python replace only a whole process group."""

    def __init__(self, options: Any) -> None:
        dist.ProcessGroup.__init__(self, options.group_rank, options.group_size)
        self._name = self._description = ""
        self._join(options)

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


_VERSION = tuple(map(int, torch.__version__.split(".")[:2]))
if (2, 14) <= _VERSION < (2, 16):
    hand_out_own_work()


def create(options: Any) -> _Group:
    return _Backend(options) if _VERSION >= (2, 14) else _ProcessGroup(options)
