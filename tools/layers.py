"""Checks that includes follow the table of folders in docs/architecture.md.

A file may include its own folder and the folders above that in its own part of the table. A file
outside core/ may also include all of core/.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = Path("docs/architecture.md")
ROW = re.compile(r"^\| `(\w+/[\w/]+)/` \|", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def part_of(folder: Path) -> str:
    return folder.parts[0]


def may_include(order: list[Path], folder: Path, target: Path) -> bool:
    is_above = target in order[: order.index(folder) + 1]
    return is_above and part_of(target) in ("core", part_of(folder))


def faults_in(order: list[Path], file: Path) -> Iterator[str]:
    if file.parent not in order:
        yield f"{file}: its folder is not in the table"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        # Anything else is a public header, or one of the system's.
        for base in (file.parent, Path()):
            target = Path(os.path.normpath(base / include[1]))
            if target.is_file() and not may_include(order, file.parent, target.parent):
                yield f"{file}:{number}: {file.parent}/ may not include {target}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="private sources, from the root")
    files = parser.parse_args().files
    order = [Path(folder) for folder in ROW.findall(TABLE.read_text())]
    faults = [f"{folder}/ is in the table, but absent" for folder in order if not folder.is_dir()]
    faults += [fault for file in files for fault in faults_in(order, file)]
    if faults:
        print(*faults, f"lint: see the order of the folders in {TABLE}", sep="\n", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
