"""What crosses a network: overlap on a slow link, and the count of messages and bytes."""

from statistics import median

from .common import (
    Command,
    Missing,
    Row,
    Section,
    Setup,
    cores,
    output_of,
    rows_in,
    share_cell,
    size_label,
    table,
)
from .namespaces import hosts, inside, limit_links, run_job


def time_backward(setup: Setup, names: list[str], batch: int, rounds: int) -> Row:
    places: list[Command] = [
        [*inside(name), "taskset", "-c", core] for name, core in zip(names, cores(), strict=False)
    ]
    return rows_in(
        run_job(setup, places, 1, [setup.program("bench/bench_overlap"), batch, rounds])
    )[0]


def on_matched_link(setup: Setup, batch: int) -> Row:
    """Limits the link so that the exchange takes as long as backward."""
    if len(cores()) < 2:
        raise Missing("it needs two cores")
    with hosts(2) as names:
        # On two ranks each sends as many bytes as there are gradients.
        unlimited = time_backward(setup, names, batch, setup.rounds(3))
        megabits = round(unlimited["gradient_bytes"] * 8 / unlimited["no_exchange"] / 1e6)
        limit_links(names, megabits)
        passes = setup.rounds(3)
        runs = [time_backward(setup, names, batch, passes) for _ in range(setup.rounds(3))]
    return {"batch": batch, "megabits": megabits, "runs": runs}


def hidden(run: Row, mode: str) -> float:
    return float((run["one_bucket"] - run[mode]) / (run["one_bucket"] - run["no_exchange"]))


def overlap(setup: Setup) -> Section:
    # TCP takes processor time, which nothing can hide. Its share falls as the batch grows.
    links = [on_matched_link(setup, batch) for batch in (1024, 2048)]
    labels = {
        "no_exchange": "no exchange",
        "one_bucket": "one bucket, sent after backward",
        "buckets": "a bucket for each layer",
        "buckets_bfloat16": "a bucket for each layer, as bfloat16",
    }

    def cell(runs: list[Row], mode: str) -> str:
        time = f"{median(run[mode] for run in runs) * 1e3:.0f} ms"
        if not mode.startswith("buckets"):
            return time
        return f"{time}, {share_cell([hidden(run, mode) for run in runs])} hidden"

    header = ["", *(f"batch {link['batch']}, {link['megabits']} Mbit/s" for link in links)]
    lines = [
        [label, *(cell(link["runs"], mode) for link in links)] for mode, label in labels.items()
    ]
    size = size_label(links[0]["runs"][0]["gradient_bytes"])
    return Section(
        title="Overlap on a slow link",
        text=f"Backward with the exchange of {size} of gradients.\n\n" + table(header, lines),
        data={"links": links},
    )


def traffic(setup: Setup) -> Section:
    rank_counts = [2, 64] if setup.quick else [2, 8, 32, 256, 4096]
    program = setup.program("bench/bench_traffic")
    cells: dict[str, list[str]] = {}
    rows = [row for n in rank_counts for row in rows_in(output_of([program, n, 256, 256 << 10]))]
    for row in rows:
        name = f"`{row['collective']}`" + (f", {size_label(row['size'])}" if row["size"] else "")
        cells.setdefault(name, []).append(f"{row['messages']} / {size_label(row['bytes'])}")
    header = ["", *(f"{count} ranks" for count in rank_counts)]
    lines = [[name, *line, *[""] * (len(rank_counts) - len(line))] for name, line in cells.items()]
    text = table(header, lines)
    return Section(
        title="Messages and bytes",
        text="Messages / bytes that the busiest rank sends in one call. A cell is empty where the "
        f"call is too small to have a block for each rank.\n\n{text}",
        data={"rows": rows},
    )
