"""What a call takes beside its memory."""

import functools
import os
import sys
from typing import Literal, TypedDict

from . import _core
from ._errors import refusal

Op = Literal["sum", "mean", "min", "max", "product", "and", "or", "xor"]

_OPS = dict(_core.Op.__members__)


class CallOptions(TypedDict, total=False):
    """As in <tutti/options.h>, with the timeout in seconds. `background` is on by default."""

    tag: int
    timeout: float | None
    select_by_tag: bool
    background: bool


def native_op(op: Op) -> _core.Op:
    if op not in _OPS:
        raise refusal(f"there is no operation {op!r}. Choose one of {', '.join(_OPS)}.")
    return _OPS[op]


@functools.lru_cache(maxsize=1024)
def _encoded(path: str) -> bytes:
    return os.fsencode(path)


def native_options(
    tag: int = 0, timeout: float | None = None, select_by_tag: bool = False, background: bool = True
) -> _core.CallOptions:
    """Adds the call's site: the innermost line that is neither Tutti's nor PyTorch's."""
    if not 0 <= tag < 2**64:
        raise refusal(f"the tag is {tag}. Use one from 0 to 2**64 - 1.")
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    file = _encoded(frame.f_code.co_filename)
    return _core.CallOptions(file, frame.f_lineno or 0, tag, timeout, select_by_tag, background)


@functools.lru_cache(maxsize=1024)
def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("tutti", "torch", "contextlib")
