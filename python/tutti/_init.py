from collections.abc import Callable, Sequence

from . import _core
from ._communicator import Communicator


def init(
    *,
    backend: str | None = None,
    timeout: float | None = None,
    heartbeat_timeout: float | None = None,
    reproducible: bool | None = None,
    rank: int | None = None,
    size: int | None = None,
    master_address: str | None = None,
    master_port: int | None = None,
    token: str | None = None,
    network_interface: str | None = None,
    ports: str | None = None,
    encrypt: bool | None = None,
    min_ranks: int | None = None,
    all_gather: Callable[[bytes], Sequence[bytes]] | None = None,
) -> Communicator:
    """Joins the ranks that the launcher started. With no launcher, this process is the only rank.

    The options are those of `InitOptions` in <tutti/options.h>, with times in seconds. What is left
    unset comes from Tutti's variables, or from the launcher.
    """
    given = dict(locals())
    options = _core.InitOptions()
    for name, value in given.items():
        if value is not None and name != "all_gather":
            setattr(options, name, value)
    return Communicator(_core.init(options, all_gather))
