"""What TUTTI_ENCRYPT=1 costs between two hosts."""

from statistics import median

from .common import Command, Missing, Section, Setup, cores, figure, rows_in, size_label, table
from .namespaces import hosts, inside, limit_links, run_job

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 25 << 20]
#: In Mbit/s. Without a limit, the processors set the pace.
LINKS = {"no limit": None, "1 Gbit/s": 1000}


def time_all_reduce(setup: Setup, names: list[str], sizes: list[int], encrypt: int) -> list[float]:
    """Microseconds for each size."""
    places: list[Command] = [
        [*inside(name), "taskset", "-c", core, "env", f"TUTTI_ENCRYPT={encrypt}"]
        for name, core in zip(names, cores(), strict=False)
    ]
    flags: Command = ["--sizes", ",".join(map(str, sizes)), "--rounds", 3, "--json"]
    output = run_job(setup, places, 1, [setup.program("tutti-bench"), "all_reduce", *flags])
    return [row["time_us"] for row in rows_in(output)]


def on_link(setup: Setup, sizes: list[int], megabits: int | None) -> list[dict[str, float]]:
    """A job either encrypts or does not, so whole jobs take turns."""
    runs: dict[int, list[list[float]]] = {0: [], 1: []}
    with hosts(2) as names:
        if megabits:
            limit_links(names, megabits)
        for turn in range(setup.rounds(5)):
            for encrypt in (turn % 2, 1 - turn % 2):
                runs[encrypt].append(time_all_reduce(setup, names, sizes, encrypt))
    return [
        {
            "size": size,
            "plain_us": median(run[index] for run in runs[0]),
            "encrypted_us": median(run[index] for run in runs[1]),
        }
        for index, size in enumerate(sizes)
    ]


def cell(row: dict[str, float]) -> str:
    encrypted, plain = row["encrypted_us"], row["plain_us"]
    return f"{figure(encrypted)} / {figure(plain)} (**{figure(encrypted / plain)}×**)"


def cost(setup: Setup) -> Section:
    if len(cores()) < 2:
        raise Missing("it needs two cores")
    sizes = SIZES[:-1] if setup.quick else SIZES
    series = {link: on_link(setup, sizes, megabits) for link, megabits in LINKS.items()}
    lines = [[link, *map(cell, rows)] for link, rows in series.items()]
    return Section(
        title="Encryption",
        text="Microseconds for an all-reduce on two hosts of one rank, encrypted / plain.\n\n"
        + table(["Link", *map(size_label, sizes)], lines),
        data=series,
    )
