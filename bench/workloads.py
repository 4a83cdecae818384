"""The networks whose speed is measured, and what each is fed. networks/ has their C++ side."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    sample: tuple[int, int, int] = (1, 28, 28)
    batch: int = 128  # of a training step
    bytes: bool = True  # whether a sample is pixel / 255, and so needs no learned grid


REFERENCE = {name: Workload() for name in ("mlp", "convnet", "resnet20", "mobilenet")}
NEW = {
    "resnet18": Workload((3, 224, 224), 8),
    "mobilenet_v2": Workload((3, 224, 224), 8),
    "mobilenet_v3": Workload((3, 96, 96), 32),
    "dscnn": Workload((1, 49, 10), bytes=False),
}
WORKLOADS = REFERENCE | NEW
FAMILIES = {"reference": REFERENCE, "new": NEW}


def with_means(ratios: Mapping[str, float]) -> dict[str, float]:
    """The models' ratios, and then the geometric mean of each family that is there in whole."""
    means = {
        f"geometric mean, {family}": statistics.geometric_mean(ratios[name] for name in members)
        for family, members in FAMILIES.items()
        if members.keys() <= ratios.keys()
    }
    return {**ratios, **means}
