"""Puts results on the performance page, where each section stands between markers of its own."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .common import Result

#: The sections that each of bench/plot.py's files shows.
PLOTS = {"all_reduce.png": ["openmpi", "mpich", "tcp", "gloo"], "training.png": ["training"]}


def as_markdown(result: Result) -> str:
    return f"### {result['title']}\n\n{result['text']}\n\nMeasured on {result['processor']}.\n"


def markers(name: str) -> tuple[str, str]:
    return f"<!-- section {name} -->\n", f"<!-- end of {name} -->\n"


def with_section(text: str, name: str, result: Result, order: Sequence[str]) -> str:
    """A section that the page lacks follows the one that precedes it in `order`."""
    start, end = markers(name)
    block = start + as_markdown(result) + end
    before, found, rest = text.partition(start)
    if found and end in rest:
        return before + block + rest.partition(end)[2]
    if not found:
        for earlier in reversed(order[: order.index(name)]):
            if (anchor := markers(earlier)[1]) in text:
                return text.replace(anchor, f"{anchor}\n{block}")
    raise RuntimeError(f"the page has no place for {name}; give it these lines:\n{start}{end}")


def publish(
    page: Path, measured: list[str], results: dict[str, Result], order: Sequence[str], plots: Path
) -> None:
    text = page.read_text()
    for name in measured:
        text = with_section(text, name, results[name], order)
    page.write_text(text)
    for plot, shown in PLOTS.items():
        if not set(shown) & set(measured):
            continue
        # A plot must show the very figures of the page's tables.
        stale = [name for name in shown if name not in results or results[name]["text"] not in text]
        if stale:
            print(f"{plot}: not published until {', '.join(stale)} are", file=sys.stderr)
        elif (plots / plot).exists():
            (page.parent / "plots").mkdir(exist_ok=True)
            shutil.copy(plots / plot, page.parent / "plots")
