from __future__ import annotations

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable

from . import _core

# A callback that is held up outside Tutti for this long may be waiting for a later one.
_SECONDS_TO_OVERTAKE = 1.0

_live: weakref.WeakSet[Callbacks] = weakref.WeakSet()
os.register_at_fork(after_in_child=_live.clear)


class Callbacks:
    """Runs the callbacks of a communicator's calls in the order in which they were added.

    The thread that ends a call holds a lock of the group, so it only rings the bell. A dispatcher,
    which lives as long as any callback is left, gives each one a thread and waits for that.
    """

    def __init__(self, group: _core.Group) -> None:
        self.bell = _core.Bell()
        self._group = group
        self._changed = threading.Condition()
        self._waiting: list[tuple[_core.Flight, Callable[[], object]]] = []
        self._running: set[threading.Thread] = set()
        self._has_dispatcher = False
        _live.add(self)

    @staticmethod
    def of_live_communicators() -> list[Callbacks]:
        return list(_live)

    def add(self, flight: _core.Flight, callback: Callable[[], object]) -> None:
        """`flight` must ring the bell when it ends, and may have done so."""
        with self._changed:
            self._waiting.append((flight, callback))
            if not self._has_dispatcher:
                threading.Thread(target=self._dispatch, name="tutti", daemon=True).start()
                self._has_dispatcher = True
        self.bell.ring()

    def flush(self, all_calls: bool = False) -> None:
        """Waits for the callbacks of the calls that have ended, or of all.

        No group may close under a callback, nor Python exit. A forked child has none.
        """
        if self not in _live or threading.current_thread() in self._running:
            return
        with self._changed:
            self._changed.wait_for(
                lambda: not (self._running or (self._waiting if all_calls else self._next_due()))
            )

    def abort_with(self, exception: BaseException) -> None:
        cause = "".join(traceback.format_exception_only(exception)).strip()
        self._group.abort(cause.encode(errors="replace").decode())

    def _next_due(self) -> tuple[_core.Flight, Callable[[], object]] | None:
        # Newest first: calls end in their order, and may do so during this look.
        due = [entry for entry in reversed(self._waiting) if entry[0].has_ended()]
        return due[-1] if due else None

    def _dispatch(self) -> None:
        while True:
            seen = self.bell.count()
            with self._changed:
                if not self._waiting:
                    self._has_dispatcher = False
                    return
                if due := self._next_due():
                    self._waiting.remove(due)
                    thread = threading.Thread(target=self._run, args=[due[1]], daemon=True)
                    self._running.add(thread)
            if not due:
                self.bell.wait(seen)
                continue
            try:
                thread.start()
            except RuntimeError:  # A Python that is exiting starts no thread.
                with self._changed:
                    self._running ^= {thread, threading.current_thread()}
                self._run(due[1])
                continue
            thread.join(_SECONDS_TO_OVERTAKE)
            while _is_in_call(thread):
                thread.join(_SECONDS_TO_OVERTAKE)

    def _run(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except BaseException as exception:
            traceback.print_exc()
            self.abort_with(exception)
        with self._changed:
            self._running.remove(threading.current_thread())
            self._changed.notify_all()


def _is_in_call(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0) if thread.is_alive() else None
    return frame is not None and frame.f_globals.get("__package__") == __package__
