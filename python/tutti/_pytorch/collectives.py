"""PyTorch's calls, in terms of Tutti's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._communicator import Communicator
from .._errors import Error, refusal
from .._options import CallOptions, Op
from .._work import Work
from .order import Order
from .tensors import Loan, is_block_of
from .work import TorchWork, is_in_backward

Method = Callable[..., TorchWork]

_OPS: dict[Any, Op] = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.AVG: "mean",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}


def _op(opts: Any) -> Op:
    kind = dist.ReduceOp.SUM if opts is None else opts.reduceOp.op
    if kind not in _OPS:
        raise refusal(f"ReduceOp.{kind.name} is not supported. Scale the tensor, and use SUM.")
    return _OPS[kind]


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise refusal(f"a call takes one tensor of each rank, but was given {len(items)}.")
    return items[0]


def _explained(call: Method) -> Method:
    @functools.wraps(call)
    def explained(self: Collectives, *args: Any, **kwargs: Any) -> TorchWork:
        try:
            return call(self, *args, **kwargs)
        except Error as error:
            raise self._explain(error) from None

    return explained


def _in_order(call: Method) -> Method:
    @functools.wraps(call)
    def in_order(self: Collectives, *args: Any, **kwargs: Any) -> TorchWork:
        with self._order.lock:
            try:
                self._order.admit()
            except Error as error:
                self._world.abort(str(error).removeprefix("tutti: "))
                raise
            return call(self, *args, **kwargs)

    return in_order


class Collectives:
    """The methods that PyTorch calls on a backend. Ranks count within the group."""

    _timeout: float
    _order: Order
    # The collectives whose results wait in copies, oldest first.
    _indebted: list[TorchWork]

    @property
    def _world(self) -> Communicator:
        raise NotImplementedError

    def _explain(self, error: Error) -> Error:
        raise NotImplementedError

    def _options(self, opts: Any) -> CallOptions:
        timeout = opts.timeout.total_seconds() if opts is not None else 0
        is_async = opts is None or opts.asyncOp
        return {
            "timeout": timeout if timeout > 0 else self._timeout,
            "background": is_async and not self._is_prompt(),
        }

    def _is_prompt(self) -> bool:
        return self._world.backend == "shm" and is_in_backward()

    def _work(self, calls: Sequence[Work[Any]], loan: Loan, outputs: list[Tensor]) -> TorchWork:
        work = TorchWork(calls, loan, outputs, self._explain, self._order, self._is_prompt())
        # PyTorch may drop a Work unawaited, and rely on a later barrier.
        while self._indebted and self._indebted[0].is_completed():
            del self._indebted[:1]
        if loan.has_copies():
            self._indebted.append(work)
        return work

    def _per_rank(self, tensors: list[Tensor]) -> list[Tensor]:
        if len(tensors) != self._world.size:
            raise refusal(
                f"the list has {len(tensors)} tensors. Give one for each of the group's "
                f"{self._world.size} ranks."
            )
        return tensors

    # Reductions.

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> TorchWork:
        return self.allreduce_coalesced([_only(tensors)], opts)

    @_explained
    @_in_order
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> TorchWork:
        op, options = _op(opts), self._options(opts)
        loan = Loan(op)
        lent = [loan.write(tensor) for tensor in tensors]
        calls = [self._world.all_reduce_async(data, op, **options) for data in lent]
        return self._work(calls, loan, tensors)

    @_explained
    @_in_order
    def reduce(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        loan = Loan(_op(opts))
        data = loan.write(_only(tensors))
        call = self._world.reduce_async(data, opts.rootRank, _op(opts), **self._options(opts))
        return self._work([call], loan, tensors)

    @_explained
    @_in_order
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> TorchWork:
        op, options = _op(opts), self._options(opts)
        loan = Loan(op)
        blocks = self._per_rank(_only(inputs))
        output = _only(outputs)
        _check_fit([output], blocks[self._world.rank])
        if all(block.numel() == output.numel() for block in blocks):
            input, result = loan.read_all(blocks), loan.write(output)
            calls = [self._world.reduce_scatter_async(input, result, op, **options)]
        else:
            lent = [loan.read_all([block]) for block in blocks]
            lent[self._world.rank] = loan.write(output, start=blocks[self._world.rank])
            calls = [
                self._world.reduce_async(data, root, op, **options)
                for root, data in enumerate(lent)
            ]
        return self._work(calls, loan, outputs)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> TorchWork:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @_explained
    @_in_order
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        op, options = _op(opts), self._options(opts)
        loan = Loan(op)
        lent = []
        for output, input in zip(outputs, inputs, strict=True):
            result = loan.write(output)
            is_in_place = is_block_of(output, input, self._world.rank)
            lent.append((loan.read(input, None if is_in_place else output), result))
        calls = [self._world.reduce_scatter_async(*pair, op, **options) for pair in lent]
        return self._work(calls, loan, outputs)

    # Moving data.

    @_explained
    @_in_order
    def broadcast(self, tensors: list[Tensor], opts: Any) -> TorchWork:
        loan = Loan()
        data = (loan.read if opts.rootRank == self._world.rank else loan.write)(_only(tensors))
        call = self._world.broadcast_async(data, opts.rootRank, **self._options(opts))
        return self._work([call], loan, tensors)

    @_explained
    @_in_order
    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        loan = Loan()
        call = self._gather_into_list(loan, _only(outputs), _only(inputs), opts)
        return self._work([call], loan, outputs[0])

    @_explained
    @_in_order
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        """Unlike in `allgather`, `outputs` has a list for each rank."""
        if len(outputs) != self._world.size or any(len(row) != len(inputs) for row in outputs):
            raise refusal(
                f"the output must have a list of {len(inputs)} tensors for each of the group's "
                f"{self._world.size} ranks."
            )
        loan = Loan()
        calls = [
            self._gather_into_list(loan, list(column), input, opts)
            for input, *column in zip(inputs, *outputs, strict=True)
        ]
        return self._work(calls, loan, [tensor for row in outputs for tensor in row])

    def _gather_into_list(
        self, loan: Loan, blocks: list[Tensor], input: Tensor, opts: Any
    ) -> Work[None]:
        _check_fit([self._per_rank(blocks)[self._world.rank]], input)
        mine, joined, options = loan.read(input), loan.write_all(blocks), self._options(opts)
        counts = [block.numel() * loan.scale(block) for block in blocks]
        if len(set(counts)) == 1:
            return self._world.all_gather_async(mine, joined, **options)
        return self._world.all_gather_uneven_async(mine, joined, counts, **options)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> TorchWork:
        return self.all_gather_single_coalesced([output], [input], opts)

    @_explained
    @_in_order
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> TorchWork:
        loan, options = Loan(), self._options(opts)
        lent = []
        for output, input in zip(outputs, inputs, strict=True):
            result = loan.write(output)
            is_in_place = is_block_of(input, output, self._world.rank)
            lent.append((loan.read(input, None if is_in_place else output), result))
        calls = [self._world.all_gather_async(*pair, **options) for pair in lent]
        return self._work(calls, loan, outputs)

    @_explained
    @_in_order
    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> TorchWork:
        loan, input, blocks, joined = Loan(), _only(inputs), [], None
        if opts.rootRank == self._world.rank:
            blocks = self._per_rank(_only(outputs))
            _check_fit(blocks, input)
            joined = loan.write_all(blocks)
        options = self._options(opts)
        call = self._world.gather_async(loan.read(input), joined, opts.rootRank, **options)
        return self._work([call], loan, blocks)

    @_explained
    @_in_order
    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> TorchWork:
        loan, options = Loan(), self._options(opts)
        result = loan.write(output) if opts.rootRank == self._world.rank else None
        call = self._world.gather_async(loan.read(input, output), result, opts.rootRank, **options)
        return self._work([call], loan, [output])

    @_explained
    @_in_order
    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> TorchWork:
        loan, output, joined = Loan(), _only(outputs), None
        if opts.rootRank == self._world.rank:
            blocks = self._per_rank(_only(inputs))
            _check_fit(blocks, output)
            joined = loan.read_all(blocks)
        options = self._options(opts)
        call = self._world.scatter_async(joined, loan.write(output), opts.rootRank, **options)
        return self._work([call], loan, outputs)

    @_explained
    @_in_order
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> TorchWork:
        loan = Loan()
        result = loan.write(output)
        call = self._world.all_to_all_uneven_async(
            loan.read(input, output),
            self._counts_of_rows(input, input_rows, loan.scale(input)),
            result,
            self._counts_of_rows(output, output_rows, loan.scale(output)),
            **self._options(opts),
        )
        return self._work([call], loan, [output])

    def _counts_of_rows(self, tensor: Tensor, rows: list[int], scale: int) -> list[int]:
        size = self._world.size
        if not rows and (tensor.dim() == 0 or len(tensor) % size != 0):
            raise refusal(
                f"a tensor of shape {list(tensor.shape)} does not split evenly among {size} ranks "
                "along its first dimension. Give the split sizes."
            )
        row = math.prod(tensor.shape[1:]) * scale
        return [count * row for count in rows or [len(tensor) // size] * size]

    @_explained
    @_in_order
    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> TorchWork:
        loan = Loan()
        call = self._world.all_to_all_uneven_async(
            loan.read_all(self._per_rank(inputs)),
            [tensor.numel() * loan.scale(tensor) for tensor in inputs],
            loan.write_all(self._per_rank(outputs)),
            [tensor.numel() * loan.scale(tensor) for tensor in outputs],
            **self._options(opts),
        )
        return self._work([call], loan, outputs)

    # Barriers.

    @_explained
    @_in_order
    def barrier(self, opts: Any = None) -> TorchWork:
        call = self._world.barrier_async(**self._options(opts))
        return TorchWork(
            [call], Loan(), [], self._explain, self._order, earlier=list(self._indebted)
        )

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Every barrier of Tutti's names all ranks that are late."""
        if isinstance(opts, timedelta):
            timeout, opts = opts, dist.BarrierOptions()
            opts.timeout = timeout
        self.barrier(opts).wait()

    # Messages.

    @_explained
    def send(self, tensors: list[Tensor], destination: int, tag: int) -> TorchWork:
        loan = Loan()
        data = loan.read(_only(tensors))
        call = self._world.send_async(data, destination, tag=tag, timeout=self._timeout)
        return TorchWork([call], loan, tensors, self._explain, self._order)

    @_explained
    def recv(self, tensors: list[Tensor], source: int, tag: int) -> TorchWork:
        loan = Loan()
        call = self._world.receive_async(
            loan.write(_only(tensors)), source, tag=tag, timeout=self._timeout, select_by_tag=True
        )
        return TorchWork([call], loan, tensors, self._explain, self._order, source=source)

    @_explained
    def recv_anysource(self, tensors: list[Tensor], tag: int) -> TorchWork:
        loan = Loan()
        data = loan.write(_only(tensors))
        call = self._world.receive_any_async(data, tag=tag, timeout=self._timeout)
        return TorchWork([call], loan, tensors, self._explain, self._order)


def _check_fit(blocks: list[Tensor], other: Tensor) -> None:
    for block in blocks:
        if block.numel() != other.numel() or block.dtype != other.dtype:
            raise refusal(
                f"a tensor of the list is {block.dtype} of shape {list(block.shape)}, but must fit "
                f"one that is {other.dtype} of shape {list(other.shape)}."
            )
