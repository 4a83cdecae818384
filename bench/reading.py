#!/usr/bin/env python3
"""Times --data on MNIST and on ten times MNIST in every format, and checks that it is linear."""

import argparse
import gzip
import json
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idx_files import read_idx
from launch import PROGRAMS, ROOT, cpu_name
from markdown_table import print_table

TIMES = 10
MOST_GROWTH = 15  # Of time or memory; quadratic work would grow by 100.
SPLITS = ("train", "t10k")
KINDS = {"images": 3, "labels": 1}

Arrays = dict[str, NDArray[np.uint8]]


def read_mnist(folder: Path) -> Arrays:
    return {
        f"{split}-{kind}": read_idx(folder / f"{split}-{kind}-idx{rank}-ubyte.gz")
        for split in SPLITS
        for kind, rank in KINDS.items()
    }


def write_repeated(path: Path, head: bytes, body: bytes, times: int) -> None:
    if path.suffix == ".gz":  # Members may follow one another, so the body is packed only once.
        head, body = gzip.compress(head), gzip.compress(body, 1)
    with path.open("wb") as file:
        file.writelines([head, *[body] * times])


def write_idx(folder: Path, arrays: Arrays, times: int, suffix: str = "") -> None:
    for name, array in arrays.items():
        shape = (times * len(array), *array.shape[1:])
        head = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *shape)
        write_repeated(
            folder / f"{name}-idx{array.ndim}-ubyte{suffix}", head, array.tobytes(), times
        )


def write_npy(folder: Path, arrays: Arrays, times: int) -> None:
    for name, array in arrays.items():
        np.save(folder / name, np.concatenate([array] * times))


def write_npz(folder: Path, arrays: Arrays, times: int) -> None:
    with zipfile.ZipFile(folder / "all.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.concatenate([array] * times))


def write_csv(folder: Path, arrays: Arrays, times: int) -> None:
    cells = np.array([b"%d," % value for value in range(256)], "S4")
    for split in SPLITS:
        labels = arrays[f"{split}-labels"]
        rows = np.column_stack([labels, arrays[f"{split}-images"].reshape(len(labels), -1)])
        head = ",".join(["label", *(f"pixel{i}" for i in range(rows.shape[1] - 1))]) + "\n"
        body = b"".join(cells[row].tobytes().translate(None, b"\0")[:-1] + b"\n" for row in rows)
        write_repeated(folder / f"{split}.csv", head.encode(), body, times)


WRITERS: dict[str, Callable[[Path, Arrays, int], None]] = {
    "IDX": write_idx,
    "IDX, gzip": partial(write_idx, suffix=".gz"),
    ".npy": write_npy,
    ".npz, compressed": write_npz,
    "CSV": write_csv,
}


def measure(name: str, arrays: Arrays, times: int, runs: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](Path(folder), arrays, times)
        command = [str(PROGRAMS / "read_dataset"), folder]
        results = [json.loads(subprocess.check_output(command)) for _ in range(runs)]
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
    return {**min(results, key=lambda result: result["seconds"]), "file_mb": size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=ROOT / "data" / "mnist", help="MNIST's four .gz files"
    )
    parser.add_argument("--runs", type=int, default=2, help="of which the fastest counts")
    flags = parser.parse_args()
    if not flags.data.is_dir():
        sys.exit(f"error: there is no {flags.data}; `./run data` downloads MNIST")
    arrays = read_mnist(flags.data)

    rows, faults, contents = [], [], set()
    for name in WRITERS:
        one, ten = (measure(name, arrays, times, flags.runs) for times in (1, TIMES))
        contents.add((one["content"], ten["content"]))
        row = [name, f"{ten['file_mb']:.0f}"]
        for key, digits in (("seconds", 2), ("peak_mb", 0)):
            growth = ten[key] / one[key]
            row += [f"{one[key]:.{digits}f}", f"{ten[key]:.{digits}f}", f"{growth:.1f}"]
            if growth > MOST_GROWTH:
                faults.append(f"{name}: {key} grew {growth:.1f} times")
        rows.append(row)
    if len(contents) > 1:
        faults.append("the formats gave different images or labels")

    print(f"{cpu_name()}\n")
    header = [
        "format",
        "files at 10x, MB",
        "1x, s",
        "10x, s",
        "ratio",
        "1x, MB",
        "10x, MB",
        "ratio",
    ]
    print_table(header, rows)
    if faults:
        sys.exit("error: " + "; ".join(faults))


if __name__ == "__main__":
    main()
