"""What the PyTorch and Paddle workers share: the data, and their side of workers.py's exchange."""

import gzip
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_digits(folder: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The training images as [N, 1, 28, 28], and their labels."""

    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        data = bytearray(gzip.decompress((folder / name).read_bytes()))
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images, read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)


def serve(version: str, build: Callable[..., Callable[[], float]]) -> None:
    """`build(batch, threads, *geometry)` gives a function that takes a step and gives its loss."""
    # Whatever the libraries print must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    print(json.dumps({"version": version}), file=answers, flush=True)
    step, built = None, None
    for line in sys.stdin:
        steps, seconds, batch, threads, *geometry = line.split()
        if step is None or geometry != built:
            step, built = build(int(batch), int(threads), *map(int, geometry)), geometry
        times: list[float] = []
        end = time.perf_counter() + float(seconds)
        while len(times) < int(steps) or time.perf_counter() < end:
            start = time.perf_counter()
            loss = step()
            times.append(1000 * (time.perf_counter() - start))
        if not math.isfinite(loss):
            sys.exit("error: training diverged")
        print(json.dumps({"ms": times, "loss": loss}), file=answers, flush=True)
