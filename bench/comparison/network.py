"""What crosses a network: overlap on a slow link, and the count of messages and bytes."""

import contextlib
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator

from .common import (
    Command,
    Missing,
    Row,
    Section,
    Setup,
    cores,
    output_of,
    rows_in,
    share,
    size_label,
    started,
    table,
)

# They exist only inside the two namespaces, which have no other link.
ADDRESSES = ["10.0.0.1", "10.0.0.2"]


@contextlib.contextmanager
def two_hosts() -> Iterator[list[str]]:
    if shutil.which("tc") is None or len(cores()) < 2:
        raise Missing("it needs iproute2 and two cores")
    hosts = [f"tutti-{os.getpid()}-{index}" for index in range(2)]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            if subprocess.call(["ip", "netns", "add", host], stderr=subprocess.DEVNULL):
                raise Missing("only root can make network namespaces")
            stack.callback(subprocess.call, ["ip", "netns", "delete", host])
        pair = ["eth0", "type", "veth", "peer", "name", "eth0", "netns", hosts[1]]
        output_of(["ip", "-n", hosts[0], "link", "add", *pair])
        for host, address in zip(hosts, ADDRESSES, strict=True):
            output_of(["ip", "-n", host, "address", "add", f"{address}/24", "dev", "eth0"])
            for link in ("lo", "eth0"):
                output_of(["ip", "-n", host, "link", "set", link, "up"])
        yield hosts


def time_backward(setup: Setup, hosts: list[str], batch: int, rounds: int) -> Row:
    token = f"TUTTI_TOKEN={secrets.token_hex()}"

    def node(index: int) -> Command:
        place: Command = ["ip", "netns", "exec", hosts[index], "taskset", "-c", cores()[index]]
        flags: Command = ["--nnodes", 2, "--node-rank", index, "--master", f"{ADDRESSES[0]}:29500"]
        program: Command = [setup.program("bench/bench_overlap"), batch, rounds]
        return [*place, "env", token, setup.program("tutti-run"), "-n", 1, *flags, *program]

    with started(node(1)):
        output = output_of(node(0))
    return rows_in(output)[0]


def on_matched_link(setup: Setup, batch: int) -> Row:
    """Limits the link so that the exchange takes as long as backward."""
    with two_hosts() as hosts:
        # On two ranks each sends as many bytes as there are gradients.
        unlimited = time_backward(setup, hosts, batch, setup.rounds(3))
        megabits = round(unlimited["gradient_bytes"] * 8 / unlimited["no_exchange"] / 1e6)
        for host in hosts:
            limit = ["tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "100ms"]
            output_of(["tc", "-n", host, "qdisc", "add", "dev", "eth0", "root", *limit])
        limited = time_backward(setup, hosts, batch, setup.rounds(7))
    return {"batch": batch, "megabits": megabits, **limited}


def hidden(run: Row, mode: str) -> float:
    return float((run["one_bucket"] - run[mode]) / (run["one_bucket"] - run["no_exchange"]))


def overlap(setup: Setup) -> Section:
    # TCP takes processor time, which nothing can hide. Its share falls as the batch grows.
    runs = [on_matched_link(setup, batch) for batch in (1024, 2048)]
    labels = {
        "no_exchange": "no exchange",
        "one_bucket": "one bucket, sent after backward",
        "buckets": "a bucket for each layer",
        "buckets_bfloat16": "a bucket for each layer, as bfloat16",
    }

    def cell(run: Row, mode: str) -> str:
        part = f" (**{hidden(run, mode):.0%}** hidden)" if mode.startswith("buckets") else ""
        return f"{run[mode] * 1e3:.0f} ms{part}"

    header = ["", *(f"batch {run['batch']}, {run['megabits']} Mbit/s" for run in runs)]
    lines = [[label, *(cell(run, mode) for run in runs)] for mode, label in labels.items()]
    size = size_label(runs[0]["gradient_bytes"])
    work = "exchange hidden behind backward, batch {batch}"
    return Section(
        title="Overlap on a slow link",
        text=f"Backward with the exchange of {size} of gradients.\n\n" + table(header, lines),
        goals=[share(work.format(**run), "at least", 0.7, hidden(run, "buckets")) for run in runs],
        data={"runs": runs},
    )


def traffic(setup: Setup) -> Section:
    rank_counts = [2, 4] if setup.quick else [2, 4, 8, 16, 32, 64]
    program = setup.program("bench/bench_traffic")
    cells: dict[str, list[str]] = {}
    rows = [row for n in rank_counts for row in rows_in(output_of([program, n, 256, 4 << 20]))]
    for row in rows:
        name = f"`{row['collective']}`" + (f", {size_label(row['size'])}" if row["size"] else "")
        cells.setdefault(name, []).append(f"{row['messages']} / {size_label(row['bytes'])}")
    header = ["", *(f"{count} ranks" for count in rank_counts)]
    text = table(header, [[name, *line] for name, line in cells.items()])
    return Section(
        title="Messages and bytes",
        text="Messages / bytes that the busiest rank sends in one call.\n\n" + text,
        goals=[],
        data={"rows": rows},
    )
