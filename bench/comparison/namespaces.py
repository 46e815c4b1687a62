"""Hosts that are network namespaces. They are joined by a switch, and have no other link."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .common import Command, Missing, Setup, output_of, started

SUBNET = "10.0.0.0/24"


def address(index: int) -> str:
    return f"10.0.0.{index + 1}"


def inside(host: str) -> Command:
    return ["ip", "netns", "exec", host]


@contextlib.contextmanager
def hosts(count: int, delay_ms: int = 0) -> Iterator[list[str]]:
    """Their names. Host i has `address(i)` on its interface eth0."""
    if shutil.which("tc") is None:
        raise Missing("it needs iproute2")
    *names, switch = (f"tutti-{os.getpid()}-{index}" for index in range(count + 1))
    with contextlib.ExitStack() as stack:
        for name in [*names, switch]:
            if subprocess.call(["ip", "netns", "add", name], stderr=subprocess.DEVNULL):
                raise Missing("only root can make network namespaces")
            stack.callback(subprocess.call, ["ip", "netns", "delete", name])

        def ip(name: str, lines: list[str]) -> None:
            subprocess.run(
                ["ip", "-n", name, "-b", "-"], input="\n".join(lines).encode(), check=True
            )

        def hardware(index: int) -> str:
            return f"02:00:00:00:00:{index + 1:02x}"

        if delay_ms:
            script = Path(__file__).with_name("delay_line.py")
            line: Command = [*inside(switch), sys.executable, script, count, delay_ms]
            stack.enter_context(started(line, stop_early=True)).output.readline()
        else:
            ip(switch, ["link add bridge0 up type bridge"])
        for index, name in enumerate(names):
            end = f"name eth0 address {hardware(index)} netns {name}"
            if delay_ms:
                ip(switch, [f"link set port{index} {end}"])
            else:
                ip(switch, [f"link add port{index} up master bridge0 type veth peer {end}"])
            lines = [
                f"address add {address(index)}/24 dev eth0",
                "link set lo up",
                "link set eth0 up",
            ]
            # All namespaces share one table of learnt neighbours, which 32 hosts would fill.
            lines += [
                f"neighbour add {address(i)} lladdr {hardware(i)} dev eth0" for i in range(count)
            ]
            ip(name, lines)
        yield names


def limit_links(names: list[str], megabits: int) -> None:
    for name in names:
        limit = ["tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "100ms"]
        output_of(["tc", "-n", name, "qdisc", "add", "dev", "eth0", "root", *limit])


def bytes_sent(host: str) -> int:
    link = json.loads(output_of(["ip", "-n", host, "-json", "-stats", "link", "show", "eth0"]))
    return int(link[0]["stats64"]["tx"]["bytes"])


def run_job(setup: Setup, places: list[Command], ranks_on_host: int, program: Command) -> str:
    """Starts tutti-run behind each of `places`, one for each host. Returns the first one's output."""
    token = f"TUTTI_TOKEN={secrets.token_hex()}"

    def node(index: int) -> Command:
        launcher: Command = [
            setup.program("tutti-run"),
            "-n",
            ranks_on_host,
            "--nnodes",
            len(places),
        ]
        flags: Command = ["--node-rank", index, "--master", f"{address(0)}:29500"]
        return [*places[index], "env", token, *launcher, *flags, *program]

    with contextlib.ExitStack() as stack:
        for index in range(1, len(places)):
            stack.enter_context(started(node(index)))
        return output_of(node(0))
