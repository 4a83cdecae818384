"""Data for the networks that have none: noise whose mean tells the class, so that a loss falls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads import Workload

CLASSES = 10


def labelled(workload: Workload, count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Samples as they would be stored, in bytes or floats, and their labels."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=count)
    level = labels.reshape(-1, 1, 1, 1).astype(np.float32) / CLASSES
    shape = (count, *workload.sample)
    if workload.bytes:
        return ((random.random(shape, np.float32) + level) * 128).astype(np.uint8), labels
    return random.standard_normal(shape, np.float32) + level, labels


def inputs(workload: Workload, count: int) -> NDArray[np.float32]:
    """The same samples as a network takes them."""
    samples = labelled(workload, count)[0].astype(np.float32)
    return samples / np.float32(255) if workload.bytes else samples
