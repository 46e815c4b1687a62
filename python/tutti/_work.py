"""Async calls, from their start until they have been waited for."""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from . import _core
from ._callbacks import Callbacks
from ._errors import Error, ErrorKind, refusal

T = TypeVar("T")

_SECONDS_TO_FINISH = 10.0


class Work(Generic[T]):
    """A call in flight. Leave its arrays alone until it is done. Any thread may wait for it.

    A call whose `Work` is dropped still runs, and keeps its arrays alive.
    """

    def __init__(
        self,
        flight: _core.Flight,
        callbacks: Callbacks,
        read_result: Callable[[_core.Flight], T],
        is_receive: bool = False,
    ) -> None:
        self._flight: _core.Flight | None = flight  # None once done, which frees the arrays.
        self._callbacks: Callbacks | None = callbacks
        self._read_result = read_result
        self._result: T
        self._is_receive = is_receive
        self._has_failed = False
        self._has_callbacks = False
        self._to_ring: tuple[_core.Flight, _core.Bell] | None = None
        # The lock keeps other threads out, and the flag a signal's handler on the same one.
        self._lock = threading.RLock()
        self._is_advancing = False
        _hold(self)

    def wait(self, timeout: float | None = None) -> T:
        """Gives the call's result, or raises its error.

        After `timeout` seconds it raises `TimeoutError` instead, and the call goes on.
        """
        if timeout is not None and math.isnan(timeout):
            raise refusal("the timeout of a wait is not a number.")
        if not self._advance(timeout):
            raise TimeoutError(f"tutti: the call is still running after {timeout:g} s.")
        return self._result

    def test(self) -> bool:
        """Whether the call is done. Raises its error if it has failed."""
        return self._advance(0)

    def add_done_callback(self, callback: Callable[[Work[T]], object]) -> None:
        """Runs `callback(self)` once the call is done or has failed, when `wait` says which.

        It runs at once if that is so already, and otherwise on a thread of its own. It
        may make calls. An exception from it aborts the job.
        """
        flight, callbacks = self._flight, self._callbacks
        if flight is None or callbacks is None or self._has_failed:
            callback(self)
            return
        if not self._has_callbacks:
            self._has_callbacks = True
            self._to_ring = flight, callbacks.bell
            self._set_up_ringing()
        callbacks.add(flight, lambda: callback(self))

    def _set_up_ringing(self) -> None:
        """If a thread is waiting for the call, this is left to that thread."""
        if self._to_ring is None or not self._lock.acquire(blocking=False):
            return
        try:
            if self._to_ring is not None and not self._is_advancing:
                (flight, bell), self._to_ring = self._to_ring, None
                flight.ring_when_ended(bell)
        finally:
            self._lock.release()

    def _is_running(self) -> bool:
        """Unlike `test`, it does not count as waiting, so the call's timeout does not run."""
        if not self._lock.acquire(blocking=False):
            return True
        try:
            return self._flight is not None and self._flight.is_running()
        finally:
            self._lock.release()
            self._set_up_ringing()

    def _advance(self, limit: float | None) -> bool:
        if not self._lock.acquire(blocking=False):
            start = time.monotonic()
            patience = -1 if limit is None else min(max(limit, 0), threading.TIMEOUT_MAX)
            if not self._lock.acquire(timeout=patience):
                return False
            limit = None if limit is None else limit - (time.monotonic() - start)
        try:
            return self._flight is None or self._advance_flight(self._flight, limit)
        finally:
            self._lock.release()
            self._set_up_ringing()

    def _advance_flight(self, flight: _core.Flight, limit: float | None) -> bool:
        if self._is_advancing:
            if limit == 0:
                return False
            message = "a signal's handler cannot wait for the call whose wait it has interrupted."
            raise Error(message, ErrorKind.INVALID_STATE)
        try:
            self._is_advancing = True
            if not flight.wait(limit):
                return False
        except BaseException:  # That of a signal's handler fails the call too.
            self._has_failed = not flight.is_running()
            raise
        finally:
            self._is_advancing = False
        self._result = self._read_result(flight)
        self._flight = self._callbacks = None
        return True


# Calls that may still be running.
_held: collections.deque[Work] = collections.deque()
os.register_at_fork(after_in_child=_held.clear)


def _hold(work: Work) -> None:
    """Each new call looks at two older ones, so that ended calls cannot pile up."""
    _look_at(min(2, len(_held)))
    _held.append(work)


def _look_at(count: int) -> None:
    for _ in range(count):
        # Another thread may have taken the last. A failure comes again with the job's next call.
        with contextlib.suppress(IndexError, Error):
            older = _held.popleft()
            if older._is_running() or not older.test():
                _held.append(older)


def finish_calls(callbacks: Callbacks | None = None) -> None:
    """Waits for the calls that peers rely on: of the communicator with `callbacks`, or of all.

    A receive may be for a message that never comes, so it is left running. The other calls get a
    limit, since this rank may be leaving early, with its peers waiting elsewhere.
    """
    failure = sys.exc_info()[1]  # As in a `finally` block.
    limit = _SECONDS_TO_FINISH if failure is None else 1
    cause = failure or TimeoutError("it is leaving, and a call that it has started cannot end.")
    for work in list(_held):
        own = work._callbacks
        if own is None or work._is_receive or work._is_advancing or work._has_failed:
            continue
        if callbacks in (None, own):
            try:
                with contextlib.suppress(TimeoutError):
                    work.wait(limit)
                if not work.test():
                    own.abort_with(cause)
                    work.wait()
            except Error as error:
                print(f"A call that nobody waited for has failed:\n{error}", file=sys.stderr)
                return


def drop_ended_calls() -> None:
    _look_at(len(_held))


@atexit.register
def _end_jobs() -> None:
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    everyone = Callbacks.of_live_communicators()
    if uncaught is None:
        finish_calls()
    for callbacks in everyone:
        if uncaught is not None:
            callbacks.abort_with(uncaught)
        callbacks.flush()
