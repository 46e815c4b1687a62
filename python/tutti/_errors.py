import enum
from collections.abc import Iterable


class ErrorKind(enum.Enum):
    """As in <tutti/error.h>."""

    __module__ = "tutti"

    INVALID_ARGUMENT = 0
    INVALID_STATE = 1
    STARTUP = 2
    MISMATCH = 3
    RANK_LOST = 4
    TIMEOUT = 5
    ABORTED = 6
    UNAVAILABLE = 7
    IO = 8
    BAD_DATA = 9
    SYSTEM = 10


class Error(RuntimeError):
    """Says what happened, where, and what to do. `ranks` lists those at fault, if any."""

    __module__ = "tutti"

    def __init__(self, message: str, kind: ErrorKind, ranks: Iterable[int] = ()) -> None:
        super().__init__(message if message.startswith("tutti: ") else f"tutti: {message}")
        self.kind = kind
        self.ranks = list(ranks)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.kind, self.ranks)


def refusal(message: str) -> Error:
    return Error(message, ErrorKind.INVALID_ARGUMENT)
