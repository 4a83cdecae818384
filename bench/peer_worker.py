"""What the PyTorch and Paddle workers share: the data, and their side of workers.py's exchange."""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from idx_files import read_idx


def read_digits(folder: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The training images as [N, 1, 28, 28], and their labels."""
    images = read_idx(folder / "train-images-idx3-ubyte.gz").reshape(-1, 1, 28, 28)
    return images, read_idx(folder / "train-labels-idx1-ubyte.gz").astype(np.int64)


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
