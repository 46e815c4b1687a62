"""Prints a public header as Doxygen should read it, so that the header needs none of its markup.

Each line keeps its number, which Doxygen's warnings cite.
"""

import re
import sys
from pathlib import Path

PLAIN_COMMENT = r"(?: *//(?!/).*\n)+| */\* (?s:.*?)\*/\n"
# A plain comment after an empty line speaks of all declarations up to the next empty line.
GROUP = re.compile(rf"(?<=\n)\n({PLAIN_COMMENT})((?:.+\n)+)")


def text_of(comment: str) -> str:
    return re.sub(r"(?m)^ *(//|/\*|\*(?!/))|\*/$", "", comment).rstrip()


def mark_opening_comment(header: str) -> str:
    opening = re.match(PLAIN_COMMENT, header)
    if opening is None:
        # Doxygen ignores a filter's exit status, but it reports an unknown command.
        return "/** \\this_header_needs_an_opening_comment */ " + header
    # The command needs a line of its own, for which the pragma makes room.
    rest = header[opening.end() :].removeprefix("#pragma once\n")
    return f"/** \\file\n\\brief{text_of(opening[0])} */\n{rest}"


def mark_group(group: re.Match[str]) -> str:
    return f"/** \\name\n{text_of(group[1])} */ /**@{{*/\n{group[2].rstrip()} /**@}}*/\n"


def hide_private_names(header: str) -> str:
    header = header.replace("public detail::BatchNorm", "public Module")
    return re.sub(r"(?m)^ *explicit \w+\(.*detail::.*;$", "", header)


def main() -> None:
    header = hide_private_names(Path(sys.argv[1]).read_text())
    # Doxygen takes <tutti/comm.h> for an HTML tag, but makes a link of the bare path.
    header = re.sub(r"(?<!#include )<(tutti/[\w/]+\.h)>", r"\1", header)
    header = header.replace("/** ", "/** \\brief ")
    print(GROUP.sub(mark_group, mark_opening_comment(header)), end="")


if __name__ == "__main__":
    main()
