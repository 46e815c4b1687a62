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


def time_backward(setup: Setup, hosts: list[str], rounds: int) -> Row:
    token = f"TUTTI_TOKEN={secrets.token_hex()}"

    def node(index: int) -> Command:
        place: Command = ["ip", "netns", "exec", hosts[index], "taskset", "-c", cores()[index]]
        flags: Command = ["--nnodes", 2, "--node-rank", index, "--master", f"{ADDRESSES[0]}:29500"]
        program: Command = [setup.program("bench/bench_overlap"), rounds]
        return [*place, "env", token, setup.program("tutti-run"), "-n", 1, *flags, *program]

    with started(node(1)):
        output = output_of(node(0))
    return rows_in(output)[0]


def overlap(setup: Setup) -> Section:
    with two_hosts() as hosts:
        # On two ranks each sends as many bytes as there are gradients.
        unlimited = time_backward(setup, hosts, setup.rounds(2))
        megabits = round(unlimited["gradient_bytes"] * 8 / unlimited["no_exchange"] / 1e6)
        for host in hosts:
            limit = ["tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "100ms"]
            output_of(["tc", "-n", host, "qdisc", "add", "dev", "eth0", "root", *limit])
        seconds = time_backward(setup, hosts, setup.rounds(7))

    exchange = seconds["one_bucket"] - seconds["no_exchange"]
    labels = {
        "one_bucket": "one bucket, sent after backward",
        "buckets": "a bucket for each layer",
        "buckets_bfloat16": "a bucket for each layer, as bfloat16",
    }
    hidden = {mode: (seconds["one_bucket"] - seconds[mode]) / exchange for mode in labels}
    lines = [["no exchange", f"{seconds['no_exchange'] * 1e3:.0f} ms", ""]]
    lines += [[labels[m], f"{seconds[m] * 1e3:.0f} ms", f"{hidden[m]:.0%}"] for m in labels]
    link = f"{size_label(seconds['gradient_bytes'])} of gradients over {megabits} Mbit/s.\n\n"
    return Section(
        title="Overlap on a slow link",
        text=link + table(["", "Backward and exchange", "Exchange hidden"], lines),
        goals=[share("exchange hidden behind backward", "at least", 0.7, hidden["buckets"])],
        data={"megabits": megabits, **seconds},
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
