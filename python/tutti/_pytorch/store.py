"""Starting a job over PyTorch's key-value store."""

import secrets
import time
from collections.abc import Callable

import torch.distributed as dist

from .._errors import Error, ErrorKind

_LONGEST_PAUSE = 0.05


class StoreAllGather:
    """The all-gather from which `tutti.init` starts a job.

    Keys outlive a restart by torchrun, and `destroy_process_group`. So the rounds go under a random
    *session* name, which rank 0 makes up. Each other rank posts a random name of its own, and rank 0
    answers under that name: no answer can be left from an earlier job.
    """

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: float) -> None:
        self._store = dist.PrefixStore("tutti", store)
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._round = 0
        self._session = secrets.token_hex(8)
        self._answered: set[bytes] = set()

    def __call__(self, mine: bytes) -> list[bytes]:
        self._round += 1
        if self._round == 1 and self._rank != 0:
            self._session = self._ask_for_session()
        keys = [f"{self._session}/{self._round}/{rank}" for rank in range(self._size)]
        self._store.set(keys[self._rank], mine)

        def missing() -> list[int]:
            return [rank for rank, key in enumerate(keys) if not self._store.check([key])]

        def is_complete() -> bool:
            if self._round == 1 and self._rank == 0:
                self._answer(missing())
            return self._store.check(keys)

        self._await(is_complete, missing)
        return self._store.multi_get(keys)

    def _ask_for_session(self) -> str:
        name = secrets.token_hex(8)
        self._store.set(f"question/{self._rank}", name)
        self._await(lambda: self._store.check([f"answer/{name}"]), lambda: [0])
        return self._store.get(f"answer/{name}").decode()

    def _answer(self, ranks: list[int]) -> None:
        for key in (f"question/{rank}" for rank in ranks):
            if self._store.check([key]) and (name := self._store.get(key)) not in self._answered:
                self._store.set(f"answer/{name.decode()}", self._session)
                self._answered.add(name)

    def _await(self, is_done: Callable[[], bool], missing: Callable[[], list[int]]) -> None:
        """It polls, since the store's own wait names no rank and ignores Ctrl-C."""
        start = time.monotonic()
        while not is_done():
            waited = time.monotonic() - start
            if waited > self._timeout and (late := missing()):
                raise Error(
                    f"ranks {late} did not join the process group within {self._timeout:g} s. Look "
                    "at what holds them up, or raise the group's timeout.",
                    ErrorKind.STARTUP,
                    late,
                )
            time.sleep(min(1e-4 + waited / 4, _LONGEST_PAUSE))
