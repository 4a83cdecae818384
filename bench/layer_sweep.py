#!/usr/bin/env python3
"""Times single convolutions, forward plus backward: ours at 4 bits against PyTorch's in float.

Both give the gradients of the input and the weight. Ours also quantizes both and gives the
gradients of their steps, under RoundedGradients. PyTorch runs in its faster memory format.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from launch import BENCH, PROGRAMS, cpu_name
from markdown_table import print_table
from turns import add_turn_flags, keep_to_cores, stepgrad_commit
from workers import KEEP_MEMORY, Worker

THREADS = 2
DENSE = ((3, 32), (8, 8), (13, 27), (16, 16), (24, 144), (64, 64), (131, 67), (256, 96), (512, 512))
DEPTHWISE = (3, 8, 19, 32, 72, 144, 257, 512)
KERNELS = ((1, 1), (3, 3), (5, 5), (7, 7), (1, 7))
# The side of the image up to each number of input channels, as in networks for 224 x 224.
IMAGES = {3: 112, 32: 56, 144: 28, 384: 14, 512: 7}
# The batch is the largest of these that keeps within both limits, or else the last.
BATCHES = (64, 32, 16, 8)
MOST_VALUES, MOST_MULTIPLICATIONS = 4e6, 5e8
LAYOUTS = ("contiguous", "channels_last")
# PyTorch's threads would spin for 200 ms after each burst. Within one, no pause is as long as this.
SHORT_SPIN = {"KMP_BLOCKTIME": "5"}


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    kernel: tuple[int, int]
    stride: int
    groups: int

    def __str__(self) -> str:
        kind = f"dense {self.inputs} to" if self.groups == 1 else "depthwise"
        return f"{kind} {self.outputs}, {self.kernel[0]}x{self.kernel[1]}, stride {self.stride}"

    @property
    def image(self) -> int:
        return next(side for channels, side in IMAGES.items() if self.inputs <= channels)

    @property
    def batch(self) -> int:
        results = self.outputs * (self.image / self.stride) ** 2
        values = self.inputs * self.image**2 + results
        multiplications = results * self.inputs / self.groups * self.kernel[0] * self.kernel[1]
        most = min(MOST_VALUES / values, MOST_MULTIPLICATIONS / multiplications)
        return next((size for size in BATCHES if size <= most), BATCHES[-1])

    @property
    def geometry(self) -> list[int]:
        return [self.inputs, self.outputs, self.image, *self.kernel, self.stride, self.groups]


def all_layers() -> list[Layer]:
    channels = [(*pair, 1) for pair in DENSE] + [(count, count, count) for count in DEPTHWISE]
    return [
        Layer(inputs, outputs, kernel, stride, groups)
        for (inputs, outputs, groups), kernel, stride in itertools.product(
            channels, KERNELS, (1, 2)
        )
        if groups == 1 or kernel != (1, 1)
    ]


def race(layer: Layer, workers: list[Worker], args: argparse.Namespace) -> list[float]:
    """The milliseconds of each worker: the median over its turns of the median step."""

    def turn(worker: Worker, steps: int, seconds: float) -> float:
        times = worker.burst(steps, seconds, batch=layer.batch, geometry=layer.geometry)
        return statistics.median(times)

    for worker in workers:
        turn(worker, 2, 0)
    rounds = [[turn(worker, 1, args.seconds) for worker in workers] for _ in range(args.rounds)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--only", default="", help="the layers whose names hold this, such as 5x5")
    add_turn_flags(parser, rounds=3, seconds=0.04)
    parser.add_argument("--out", type=Path, default=Path("out"), help="for layer_sweep.json")
    args = parser.parse_args()
    layers = [layer for layer in all_layers() if args.only in str(layer)]
    if not layers:
        parser.error(f'--only matches no layer; their names are like "{all_layers()[0]}"')
    args.out.mkdir(parents=True, exist_ok=True)
    keep_to_cores(THREADS)

    results = []
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker([PROGRAMS / "layer_worker"], THREADS))]
        for layout in LAYOUTS:
            command = [sys.executable, BENCH / "torch_layer.py", "--layout", layout]
            workers.append(stack.enter_context(Worker(command, THREADS, KEEP_MEMORY | SHORT_SPIN)))
        for number, layer in enumerate(layers, 1):
            print(f"{number} of {len(layers)}: {layer}", file=sys.stderr)
            ours, *peers = race(layer, workers, args)
            theirs, layout = min(zip(peers, LAYOUTS, strict=True))
            results.append(
                (theirs / ours, str(layer), layer.image, layer.batch, ours, theirs, layout)
            )

    results.sort()
    header = ["ratio", "layer", "image", "batch", "stepgrad, ms", "PyTorch, ms", "its format"]
    print_table(
        header,
        [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in results],
    )
    ratios = [row[0] for row in results]
    slower = sum(ratio < 1 for ratio in ratios)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}.", end=" ")
    print(f"A ratio is PyTorch's time over ours; {slower} of {len(ratios)} are below 1.")
    versions = f"stepgrad {stepgrad_commit()}, PyTorch {workers[1].about['version']}"
    print(f"{cpu_name()}, {THREADS} threads; {versions}.")
    rows = [dict(zip(header, row, strict=True)) for row in results]
    (args.out / "layer_sweep.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
