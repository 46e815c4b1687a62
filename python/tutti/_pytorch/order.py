"""Keeping the collectives of futures' callbacks in the same order on all ranks.

A callback runs whenever its call ends, so its collectives could fall between others differently on
each rank. Calls that look alike would then mix their data. So each call has a *place* in the
program's order, and a callback's calls take the place of the call that ran it. In each group the
places of collectives must never fall: then all ranks have the same order, or one raises an error.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterator

from .._errors import Error, ErrorKind

_places = itertools.count()
_this_thread = threading.local()


def is_in_callback() -> bool:
    return hasattr(_this_thread, "place")


def next_place() -> int:
    return _this_thread.place if is_in_callback() else next(_places)


@contextlib.contextmanager
def callback_of(place: int) -> Iterator[None]:
    _this_thread.place = place
    try:
        yield
    finally:
        del _this_thread.place


class Order:
    """Of one group. Hold `lock` from `admit` until the collective has started."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.collectives = 0
        self.place = -1
        # The places of the futures that wait for their callbacks.
        self.open_futures: list[int] = []

    def admit(self) -> None:
        place = next_place()
        if place < self.place:
            raise Error(
                "a future's callback makes a collective, but a later one has started meanwhile. "
                "Other ranks may have them in the other order. Wait for the first call, and make "
                "the second without a callback. In a DDP hook, only the last may be async.",
                ErrorKind.MISMATCH,
            )
        self.place = place
        self.collectives += 1
