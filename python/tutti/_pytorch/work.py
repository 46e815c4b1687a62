"""PyTorch's `Work`, for one or more of Tutti's calls."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error, ErrorKind
from .._work import Work
from .order import Order, callback_of, is_in_callback, next_place
from .tensors import Loan

# On one host an exchange is work for the rank's own core, and overlaps nothing. So there a call of
# `backward` is *prompt*: it is waited for at once. Not for long, as a peer may need a later call first.
_LONGEST_PROMPT_WAIT = 0.1

_CALLS_WITH_WORK = """allreduce allreduce_coalesced reduce reduce_scatter reduce_scatter_single
    broadcast allgather allgather_coalesced all_gather_single gather scatter all_to_all_single
    alltoall barrier send recv recv_anysource"""

_this_thread = threading.local()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class TorchWork(dist.Work):
    def __init__(
        self,
        calls: Sequence[Work[Any]],
        loan: Loan,
        outputs: list[torch.Tensor],
        explain: Callable[[Error], Error],
        order: Order,
        is_prompt: bool = False,
        earlier: Sequence[TorchWork] = (),
        source: int | None = None,
    ) -> None:
        """The calls end in their order. Those of `earlier` have ended before them."""
        super().__init__()
        self._calls = calls
        self._loan = loan
        self._outputs = outputs
        self._explain = explain
        self._order = order
        self._place = next_place()
        self._is_prompt = is_prompt
        self._earlier = earlier
        self._source = source
        self._giving_back = threading.Lock()
        self._future: torch.futures.Future[list[torch.Tensor]] | None = None
        if getattr(_this_thread, "wants_work", False):
            _this_thread.work = self

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        limit = timeout.total_seconds()
        if limit <= 0:
            # With `None`, Tutti takes it that this rank sends nothing until the wait ends.
            # That is wrong if another thread can send.
            return self._wait_for(None if threading.active_count() == 1 else math.inf)
        if not self._wait_for(limit):
            message = f"the wait timed out after {limit:g} s. The call goes on: wait for it again."
            raise Error(message, ErrorKind.TIMEOUT)
        return True

    def is_completed(self) -> bool:
        return self._ends_within(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        try:
            self._wait_for(0)
        except Error as error:
            return error
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def _source_rank(self) -> int:
        return self._calls[0].wait() if self._source is None else self._source

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        if self._future is not None:
            return self._future
        ended: torch.futures.Future[None] = torch.futures.Future()
        # An error that is raised inside `then` keeps its text, unlike that of `set_exception`.
        self._future = ended.then(lambda _: self.result())
        limit = self._limit_for(sys._getframe(1).f_globals.get("__name__", ""))
        if limit is not None and self._ends_within(limit):
            ended.set_result(None)
        else:
            self._order.open_futures.append(self._place)
            self._calls[-1].add_done_callback(lambda _: self._end_in_callback(ended))
        return self._future

    def _limit_for(self, caller: str) -> float | None:
        """How long `get_future` waits for the call, so that its callbacks run on this thread."""
        # A callback's collective must start before any later one. PowerSGD's callbacks make some.
        if is_in_callback() or caller.endswith(".powerSGD_hook"):
            return math.inf
        if self._order.open_futures:
            return None
        return _LONGEST_PROMPT_WAIT if self._is_prompt else 0

    def _end_in_callback(self, ended: torch.futures.Future[None]) -> None:
        try:
            with callback_of(self._place):
                ended.set_result(None)
        finally:
            self._order.open_futures.remove(self._place)

    def _ends_within(self, limit: float) -> bool:
        try:
            return self._wait_for(limit)
        except Error:
            return True  # `wait` raises it.

    def _wait_for(self, limit: float | None) -> bool:
        try:
            for call in self._calls:
                start = time.monotonic()
                call.wait(limit)
                limit = None if limit is None else max(0, limit - (time.monotonic() - start))
        except TimeoutError:
            return False
        except Error as error:
            raise self._explain(error) from None
        for work in self._earlier:
            work.wait()
        if self._loan.has_copies():
            with self._giving_back:
                self._loan.give_back()
        return True


def hand_out_own_work() -> None:
    """Before 2.16, PyTorch hands a program a wrapper that passes on only `wait` and `get_future`.

    A loop on `is_completed` would never end, and `recv` from any rank would fail. So the process
    group's calls are made to return the `TorchWork` inside. Other backends' results pass unchanged.
    """

    def unwrapping(call: Callable[..., dist.Work]) -> Callable[..., dist.Work]:
        def unwrapped(*args: Any, **kwargs: Any) -> dist.Work:
            _this_thread.wants_work = True
            try:
                wrapper = call(*args, **kwargs)
            finally:
                _this_thread.wants_work = False
                own = _this_thread.__dict__.pop("work", None)
            return own or wrapper

        return unwrapped

    for name in _CALLS_WITH_WORK.split():
        setattr(dist.ProcessGroup, name, unwrapping(getattr(dist.ProcessGroup, name)))
