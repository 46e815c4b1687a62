"""Lending tensors to calls. Those that are not one plain block of memory go through a copy."""

import torch
from torch import Tensor

from .._core import DType, Memory
from .._errors import refusal
from .._options import Op

_DTYPES = {getattr(torch, name): dtype for name, dtype in DType.__members__.items()}


def _check(tensor: Tensor) -> None:
    if tensor.layout != torch.strided:
        raise refusal(
            "sparse tensors are not supported. Pass tensor.to_dense(), or make the embedding with "
            "sparse=False."
        )
    if not tensor.is_cpu:
        raise refusal(
            f"this backend takes only CPU tensors, and was given one on {tensor.device}. From "
            'PyTorch 2.14 on, the backend "cpu:tutti,cuda:nccl" takes both kinds.'
        )


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


class Loan:
    """The tensors of one call of PyTorch's, and the copies that must go back once it is done."""

    def __init__(self, op: Op | None = None) -> None:
        """`op` is that of a reduction."""
        self._op = op
        self._copies: list[tuple[Tensor, Tensor]] = []

    def scale(self, tensor: Tensor) -> int:
        """How many of Tutti's elements make one of the tensor's."""
        return self._element(tensor.dtype)[1]

    def read(self, tensor: Tensor, output: Tensor | None = None) -> Memory:
        """It copies a tensor that shares memory with `output`."""
        _check(tensor)
        if output is not None and _overlap(tensor, output):
            return self._memory(_plain_copy(tensor))
        return self._memory(tensor if _is_plain(tensor) else _plain_copy(tensor))

    def write(self, tensor: Tensor, start: Tensor | None = None) -> Memory:
        """The memory holds the values of `start` at first, or else the tensor's."""
        _check(tensor)
        if start is None and _is_plain(tensor):
            return self._memory(tensor)
        copy = _plain_copy(tensor if start is None else start)
        self._copies.append((tensor, copy))
        return self._memory(copy)

    def read_all(self, tensors: list[Tensor]) -> Memory:
        """The tensors' elements, one tensor after another."""
        _check_alike(tensors)
        return self._memory(torch.cat([tensor.detach().reshape(-1) for tensor in tensors]))

    def write_all(self, tensors: list[Tensor]) -> Memory:
        _check_alike(tensors)
        lengths = [tensor.numel() for tensor in tensors]
        joined = torch.empty(sum(lengths), dtype=tensors[0].dtype, device="cpu")
        self._copies += zip(tensors, joined.split(lengths), strict=True)
        return self._memory(joined)

    def has_copies(self) -> bool:
        return bool(self._copies)

    def give_back(self) -> None:
        # As on Gloo, autograd does not see the write, whichever mode made the tensor.
        try:
            with torch.inference_mode():
                for tensor, copy in self._copies:
                    # An expanded dimension has one element in memory.
                    part = tuple(slice(None if stride else 1) for stride in tensor.stride())
                    tensor.data[part].copy_(copy.view(tensor.shape)[part])
        finally:
            self._copies.clear()

    def _element(self, dtype: torch.dtype) -> tuple[DType, int]:
        if dtype in _DTYPES:
            return _DTYPES[dtype], 1
        if dtype.is_complex and self._op in (None, "sum", "mean"):
            return _DTYPES[dtype.to_real()], 2
        if self._op is not None:
            raise refusal(f'cannot reduce {dtype} by "{self._op}". Convert it to int32 or float32.')
        return _DTYPES[torch.uint8], dtype.itemsize

    def _memory(self, tensor: Tensor) -> Memory:
        dtype, scale = self._element(tensor.dtype)
        # The storage, since the caller may point the tensor at another while the call runs.
        return Memory(tensor.untyped_storage(), tensor.data_ptr(), tensor.numel() * scale, dtype)


def is_block_of(part: Tensor, whole: Tensor, index: int) -> bool:
    """The one overlap that a call allows."""
    return _is_plain(whole) and part.data_ptr() == whole.data_ptr() + index * part.nbytes


def _overlap(one: Tensor, other: Tensor) -> bool:
    first, second = one.data_ptr(), other.data_ptr()
    return first < second + other.nbytes and second < first + one.nbytes


def _plain_copy(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def _check_alike(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        _check(tensor)
        if tensor.dtype != tensors[0].dtype:
            raise refusal(
                f"the tensors of a list must have one type, but these have {tensors[0].dtype} and "
                f"{tensor.dtype}."
            )
