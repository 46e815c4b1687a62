"""Writes the files in arrays/ and files/python.safetensors with the libraries that users have."""

import gzip
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
ARRAYS = HERE / "arrays"


def write_arrays() -> None:
    values = np.arange(24).reshape(4, 2, 3)
    for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]:
        np.save(ARRAYS / f"{code}.npy", values.astype(code))
    for code in ["u1", "f4"]:
        np.save(ARRAYS / f"{code}_fortran.npy", np.asfortranarray(values.astype(code)))
    np.save(ARRAYS / "f8_big_endian.npy", values.astype(">f8"))
    np.save(ARRAYS / "bool.npy", values % 3 == 0)
    with (ARRAYS / "f4_version_3.npy").open("wb") as file:
        np.lib.format.write_array(file, values.astype("f4"), version=(3, 0))
    (ARRAYS / "f4.npy.gz").write_bytes(gzip.compress((ARRAYS / "f4.npy").read_bytes(), mtime=0))

    labels = np.array([2, 0, 1, 0])
    names = np.array(["ant", "bee", "\N{GREEK SMALL LETTER ALPHA}"])[labels]
    np.save(ARRAYS / "numbers.npy", labels)
    np.save(ARRAYS / "numbers_column.npy", labels.astype("f4").reshape(4, 1))
    np.save(ARRAYS / "one_hot.npy", np.eye(3)[labels])
    np.save(ARRAYS / "names.npy", names)
    np.save(ARRAYS / "names_bytes.npy", np.char.encode(names))
    np.save(ARRAYS / "table.npy", np.vstack([values.reshape(4, 6).T, labels]).T.copy("F"))

    np.save(ARRAYS / "objects.npy", names.astype(object))
    np.save(ARRAYS / "records.npy", np.zeros(4, dtype=[("a", "f4"), ("b", "i4")]))
    np.save(ARRAYS / "complex.npy", values.astype("c8"))
    np.save(ARRAYS / "nan.npy", np.where(values == 10, np.nan, values))


def write_tensors() -> None:
    values = torch.tensor([[0.5, -1.25, 3.0], [1024.0, 0.0, -0.125]])
    tensors = {name: values.to(getattr(torch, name)) for name in ["float16", "bfloat16", "float64"]}
    tensors |= {"scalar": torch.tensor(-7), "flags": values > 0, "empty": torch.zeros(0, 4)}
    save_file(tensors, HERE / "files" / "python.safetensors", {"format": "pt"})


if __name__ == "__main__":
    write_arrays()
    write_tensors()
