from __future__ import annotations

import os
import threading
import traceback
import weakref
from collections.abc import Callable

from . import _core

_live: weakref.WeakSet[Callbacks] = weakref.WeakSet()
os.register_at_fork(after_in_child=_live.clear)


class Callbacks:
    """Runs the callbacks of a communicator's calls, one by one, on a thread that lives as long as
    any is left.

    The thread that ends a call holds a lock of the group, so it only rings the bell.
    """

    def __init__(self, group: _core.Group) -> None:
        self.bell = _core.Bell()
        self._group = group
        self._changed = threading.Condition()
        self._waiting: list[tuple[_core.Flight, Callable[[], object]]] = []
        self._thread: threading.Thread | None = None
        _live.add(self)

    @staticmethod
    def of_live_communicators() -> list[Callbacks]:
        return list(_live)

    def add(self, flight: _core.Flight, callback: Callable[[], object]) -> None:
        """`flight` must ring the bell when it ends, and may have done so."""
        with self._changed:
            self._waiting.append((flight, callback))
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="tutti", daemon=True)
                self._thread.start()
        self.bell.ring()

    def flush(self, all_calls: bool = False) -> None:
        """Waits for the callbacks of the calls that have ended, or of all.

        No group may close under a callback, nor Python exit.
        """
        with self._changed:
            if self._thread is not threading.current_thread():
                self._changed.wait_for(
                    lambda: not (self._waiting if all_calls else self._next_due())
                )

    def abort_with(self, exception: BaseException) -> None:
        cause = "".join(traceback.format_exception_only(exception)).strip()
        self._group.abort(cause.encode(errors="replace").decode())

    def _next_due(self) -> tuple[_core.Flight, Callable[[], object]] | None:
        return next((entry for entry in self._waiting if entry[0].has_ended()), None)

    def _run(self) -> None:
        while True:
            seen = self.bell.count()
            with self._changed:
                if not self._waiting:
                    self._thread = None
                    return
                due = self._next_due()
            if due is None:
                self.bell.wait(seen)
                continue
            try:
                due[1]()
            except BaseException as exception:
                traceback.print_exc()
                self.abort_with(exception)
            with self._changed:
                self._waiting.remove(due)
                self._changed.notify_all()
