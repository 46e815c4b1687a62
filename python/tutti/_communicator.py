from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, AnyStr

from . import _core
from ._callbacks import Callbacks
from ._core import to_read, to_write
from ._errors import refusal
from ._options import CallOptions, Op, native_op, native_options
from ._work import Work

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import Unpack

# Whatever has the buffer protocol or DLPack, which no one type covers.
Array = Any
Counts = Iterable[int]

_NOTHING = to_read(b"")


def _counts(counts: Counts) -> list[int]:
    numbers = [operator.index(count) for count in counts]
    if any(number < 0 for number in numbers):
        raise refusal(f"lengths cannot be negative, but these are {numbers}.")
    return numbers


def _no_result(_flight: _core.Flight) -> None:
    return None


def _encode(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _decode_like(mine: AnyStr, texts: list[bytes]) -> list[AnyStr]:
    if isinstance(mine, str):
        return [text.decode() for text in texts]
    return texts


class Communicator:
    """A group of ranks, from `init`, `split` or `regroup`. One thread makes calls at a time.

    All ranks make the same collective calls in the same order. If they do not, or one is lost, all
    raise an `Error` that names it, and later calls fail at once. Arrays are C-contiguous, of any
    shape, and are never copied. Each call takes the options `tag`, `timeout`, `select_by_tag` and
    `background`.

    As a context manager it closes the group, or aborts the job with the block's exception.
    """

    def __init__(self, group: _core.Group) -> None:
        self._group = group
        self._callbacks = Callbacks(group)
        self.rank = group.rank()
        self.size = group.size()
        self.local_rank = group.local_rank()
        self.local_size = group.local_size()
        self.is_main = self.rank == 0
        self.backend = group.backend()

    def __repr__(self) -> str:
        return f"<tutti.Communicator: rank {self.rank} of {self.size} on {self.backend}>"

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, _type: object, exception: BaseException | None, _trace: object) -> None:
        if exception is None or (isinstance(exception, SystemExit) and not exception.code):
            self.close()
        else:
            self._callbacks.abort_with(exception)

    def all_reduce(self, data: Array, op: Op = "sum", **options: Unpack[CallOptions]) -> None:
        """Combines all ranks' `data` in place. Every rank gets the same bits."""
        self._group.all_reduce(to_write(data), native_op(op), native_options(**options))

    def reduce(
        self, data: Array, root: int, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> None:
        """As `all_reduce`, but only the root's `data` changes."""
        self._group.reduce(
            (to_write if root == self.rank else to_read)(data),
            root,
            native_op(op),
            native_options(**options),
        )

    def broadcast(self, data: Array, root: int = 0, **options: Unpack[CallOptions]) -> None:
        """Copies the root's `data` into that of all others."""
        self._group.broadcast(
            (to_read if root == self.rank else to_write)(data), root, native_options(**options)
        )

    def all_gather(self, input: Array, output: Array, **options: Unpack[CallOptions]) -> None:
        """Block r of `output` becomes rank r's `input`, which may be that very block."""
        self._group.all_gather(to_read(input), to_write(output), native_options(**options))

    def all_gather_uneven(
        self, input: Array, output: Array, counts: Counts, **options: Unpack[CallOptions]
    ) -> None:
        """As `all_gather`, where rank r gives `counts[r]` elements."""
        self._group.all_gather_uneven(
            to_read(input), to_write(output), _counts(counts), native_options(**options)
        )

    def gather(
        self, input: Array, output: Array | None, root: int, **options: Unpack[CallOptions]
    ) -> None:
        """As `all_gather`, but only the root's `output` is used."""
        self._group.gather(
            to_read(input),
            to_write(output) if root == self.rank else _NOTHING,
            root,
            native_options(**options),
        )

    def scatter(
        self, input: Array | None, output: Array, root: int, **options: Unpack[CallOptions]
    ) -> None:
        """Rank r gets block r of the root's `input`. Other ranks' `input` is not used."""
        self._group.scatter(
            to_read(input) if root == self.rank else _NOTHING,
            to_write(output),
            root,
            native_options(**options),
        )

    def reduce_scatter(
        self, input: Array, output: Array, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> None:
        """Rank r gets block r of the combined `input`. `output` may be that very block."""
        self._group.reduce_scatter(
            to_read(input), to_write(output), native_op(op), native_options(**options)
        )

    def all_to_all(self, input: Array, output: Array, **options: Unpack[CallOptions]) -> None:
        """Block r of `input` goes to rank r, and block r of `output` comes from it."""
        self._group.all_to_all(to_read(input), to_write(output), native_options(**options))

    def all_to_all_uneven(
        self,
        input: Array,
        input_counts: Counts,
        output: Array,
        output_counts: Counts,
        **options: Unpack[CallOptions],
    ) -> None:
        """As `all_to_all`, with the length of each block."""
        self._group.all_to_all_uneven(
            to_read(input),
            _counts(input_counts),
            to_write(output),
            _counts(output_counts),
            native_options(**options),
        )

    def barrier(self, **options: Unpack[CallOptions]) -> None:
        """Returns once all ranks have called it."""
        self._group.barrier(native_options(**options))

    def send(self, data: Array, destination: int, **options: Unpack[CallOptions]) -> None:
        """May wait for its receive: to swap data, make one of the two calls async."""
        self._group.send(to_read(data), destination, native_options(**options))

    def receive(self, data: Array, source: int, **options: Unpack[CallOptions]) -> None:
        """Takes the next message of `source`, whose type, count and tag must agree."""
        self._group.receive(to_write(data), source, native_options(**options))

    def receive_any(self, data: Array, **options: Unpack[CallOptions]) -> int:
        """Receives from whichever rank has sent a message with this tag, and gives that rank."""
        return self._group.receive_any(to_write(data), native_options(**options))

    def all_gather_strings(self, text: AnyStr, **options: Unpack[CallOptions]) -> list[AnyStr]:
        """Every rank's `text`, of any length, in rank order."""
        texts = self._group.all_gather_strings(_encode(text), native_options(**options))
        return _decode_like(text, texts)

    # The same calls, without waiting for any peer.

    def all_reduce_async(
        self, data: Array, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.all_reduce_async(
            to_write(data), native_op(op), native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def reduce_async(
        self, data: Array, root: int, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.reduce_async(
            (to_write if root == self.rank else to_read)(data),
            root,
            native_op(op),
            native_options(**options),
        )
        return Work(flight, self._callbacks, _no_result)

    def broadcast_async(
        self, data: Array, root: int = 0, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.broadcast_async(
            (to_read if root == self.rank else to_write)(data), root, native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def all_gather_async(
        self, input: Array, output: Array, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.all_gather_async(
            to_read(input), to_write(output), native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def all_gather_uneven_async(
        self, input: Array, output: Array, counts: Counts, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.all_gather_uneven_async(
            to_read(input), to_write(output), _counts(counts), native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def gather_async(
        self, input: Array, output: Array | None, root: int, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.gather_async(
            to_read(input),
            to_write(output) if root == self.rank else _NOTHING,
            root,
            native_options(**options),
        )
        return Work(flight, self._callbacks, _no_result)

    def scatter_async(
        self, input: Array | None, output: Array, root: int, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.scatter_async(
            to_read(input) if root == self.rank else _NOTHING,
            to_write(output),
            root,
            native_options(**options),
        )
        return Work(flight, self._callbacks, _no_result)

    def reduce_scatter_async(
        self, input: Array, output: Array, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.reduce_scatter_async(
            to_read(input), to_write(output), native_op(op), native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def all_to_all_async(
        self, input: Array, output: Array, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.all_to_all_async(
            to_read(input), to_write(output), native_options(**options)
        )
        return Work(flight, self._callbacks, _no_result)

    def all_to_all_uneven_async(
        self,
        input: Array,
        input_counts: Counts,
        output: Array,
        output_counts: Counts,
        **options: Unpack[CallOptions],
    ) -> Work[None]:
        flight = self._group.all_to_all_uneven_async(
            to_read(input),
            _counts(input_counts),
            to_write(output),
            _counts(output_counts),
            native_options(**options),
        )
        return Work(flight, self._callbacks, _no_result)

    def barrier_async(self, **options: Unpack[CallOptions]) -> Work[None]:
        flight = self._group.barrier_async(native_options(**options))
        return Work(flight, self._callbacks, _no_result)

    def send_async(
        self, data: Array, destination: int, **options: Unpack[CallOptions]
    ) -> Work[None]:
        flight = self._group.send_async(to_read(data), destination, native_options(**options))
        return Work(flight, self._callbacks, _no_result)

    def receive_async(self, data: Array, source: int, **options: Unpack[CallOptions]) -> Work[None]:
        flight = self._group.receive_async(to_write(data), source, native_options(**options))
        return Work(flight, self._callbacks, _no_result, is_receive=True)

    def receive_any_async(self, data: Array, **options: Unpack[CallOptions]) -> Work[int]:
        flight = self._group.receive_any_async(to_write(data), native_options(**options))
        return Work(flight, self._callbacks, _core.Flight.sender, is_receive=True)

    def all_gather_strings_async(
        self, text: AnyStr, **options: Unpack[CallOptions]
    ) -> Work[list[AnyStr]]:
        flight = self._group.all_gather_strings_async(_encode(text), native_options(**options))
        return Work(flight, self._callbacks, lambda done: _decode_like(text, done.strings()))

    # Groups and their memory.

    def split(self, color: int, key: int = 0, **options: Unpack[CallOptions]) -> Communicator:
        """Collective. Ranks of equal `color` form a group, ordered by `key` and then by rank."""
        return Communicator(self._group.split(color, key, native_options(**options)))

    def allocate(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        **options: Unpack[CallOptions],
    ) -> NDArray[Any]:
        """Collective. An array of zeros. On one host, calls on it, or on a part, copy nothing."""
        import numpy as np  # PyTorch's users need not wait for it.

        lengths = _counts(shape if isinstance(shape, Iterable) else [shape])
        size = math.prod(lengths) * np.dtype(dtype).itemsize
        if np.dtype(dtype).hasobject or size >= 2**63:
            raise refusal(f"cannot allocate {lengths} elements of {dtype}. Check shape and type.")
        return self._group.allocate(size, native_options(**options)).view(dtype).reshape(lengths)

    def regroup(self, **options: Unpack[CallOptions]) -> Communicator:
        """Collective, for the world of an elastic job. Closes it, and gives the next generation's.

        Call it after an error of the kind `RANK_LOST`, or when `has_newcomers`.
        """
        self._callbacks.flush(all_calls=True)
        return Communicator(self._group.regroup(native_options(**options)))

    def has_newcomers(self) -> bool:
        """Whether processes wait for `regroup`. All ranks learn it in the same collective."""
        return self._group.has_newcomers()

    def abort(self, reason: str) -> None:
        """Fails the whole job: pending and later calls of all ranks raise `reason`."""
        self._group.abort(reason)

    def close(self, **options: Unpack[CallOptions]) -> None:
        """Collective and repeatable. Finishes pending work, and checks that no message is lost."""
        self._callbacks.flush(all_calls=True)
        self._group.close(native_options(**options))
