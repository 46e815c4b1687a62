"""Turns text into token ids for train_gpt2 --data, with a model's own tokenizer.

Each file is one document, and is followed by the tokenizer's end of text. It needs transformers.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

PIECE_LENGTH = 1 << 18


def pieces_of(path: Path, encoding: str) -> Iterator[str]:
    """Cuts only before a space that follows a word, where GPT-2's tokenizer cuts too."""
    rest = ""
    with path.open(encoding=encoding) as file:
        while text := file.read(PIECE_LENGTH):
            rest += text
            cut = len(rest[: max(rest.rfind(" "), 0)].rstrip())
            if cut > 0:
                yield rest[:cut]
                rest = rest[cut:]
    if rest:
        yield rest


def convert(model: str, texts: list[Path], encoding: str, output: Path) -> int:
    tokenizer = AutoTokenizer.from_pretrained(model)
    if not tokenizer.encode("a", add_special_tokens=False):
        sys.exit(f"{model} has no tokenizer. Download its tokenizer.json too.")
    dtype = np.dtype("<u2" if len(tokenizer) <= 1 << 16 else "<u4")
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    # The header holds the number of ids, so they wait in a file until it is known.
    with tempfile.TemporaryFile(dir=output.parent) as spool:
        for path in texts:
            try:
                for piece in pieces_of(path, encoding):
                    ids = tokenizer.encode(piece, add_special_tokens=False, verbose=False)
                    spool.write(np.array(ids, dtype).tobytes())
            except UnicodeError as error:
                sys.exit(f"{path}: {error}. Name its encoding with --encoding.")
            spool.write(np.array(end, dtype).tobytes())
        count = spool.tell() // dtype.itemsize
        spool.seek(0)
        with output.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(file, header)
            shutil.copyfileobj(spool, file)
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version="0.1.0")
    parser.add_argument("texts", type=Path, nargs="+", metavar="TEXT")
    parser.add_argument("--model", required=True, help="a model's folder, or its published name")
    parser.add_argument("--output", type=Path, required=True, help="the .npy file to write")
    parser.add_argument("--encoding", default="utf-8-sig", help="of the texts. Default: UTF-8")
    args = parser.parse_args()
    if args.output.suffix != ".npy":
        parser.error("--output must end in .npy")
    try:
        count = convert(args.model, args.texts, args.encoding, args.output)
    except (OSError, LookupError, ValueError) as error:
        sys.exit(str(error))
    print(f"{args.output}: {count} ids")


if __name__ == "__main__":
    main()
