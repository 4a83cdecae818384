#!/usr/bin/env python3
"""Cuts examples/mnist_sample/ out of the full MNIST set."""

import argparse
import gzip
import math
import struct
from pathlib import Path

SAMPLE = Path(__file__).resolve().parent.parent / "examples" / "mnist_sample"
# Every sixth and fifth digit, not the first ones, because the test set is not evenly hard.
STRIDES = {
    "train-images-idx3-ubyte.gz": 6,
    "train-labels-idx1-ubyte.gz": 6,
    "t10k-images-idx3-ubyte.gz": 5,
    "t10k-labels-idx1-ubyte.gz": 5,
}


def thin_out(idx: bytes, stride: int) -> bytes:
    """Returns an IDX file of bytes with every `stride`-th item of `idx`."""
    rank = idx[3]
    count, *item_shape = struct.unpack_from(f">{rank}I", idx, 4)
    size = math.prod(item_shape)
    body = idx[4 + 4 * rank :]
    items = [body[i * size : (i + 1) * size] for i in range(0, count, stride)]
    return idx[:4] + struct.pack(f">{rank}I", len(items), *item_shape) + b"".join(items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with MNIST's four .gz files")
    source = parser.parse_args().source
    for name, stride in STRIDES.items():
        sample = thin_out(gzip.decompress((source / name).read_bytes()), stride)
        # Without a time stamp, a second run writes the same bytes.
        (SAMPLE / name).write_bytes(gzip.compress(sample, mtime=0))


if __name__ == "__main__":
    main()
