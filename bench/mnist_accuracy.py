#!/usr/bin/env python3
"""Trains convnet on all of MNIST at 4 and 2 bits, with three seeds each, on one thread."""

import argparse
import statistics
import sys
from pathlib import Path

from launch import ROOT, Run, cpu_name, require_all_of_mnist, run_mnist_qat
from markdown_table import print_table

WIDTHS = (4, 2)
SEEDS = (0, 1, 2)


def train(data: Path, bits: int, seed: int) -> Run:
    print(f"Training at {bits} bits with seed {seed}", file=sys.stderr)
    run = run_mnist_qat(bits, "--data", data, "--seed", seed, "--threads", 1)
    require_all_of_mnist(run, data)
    return run


def figures(run: Run) -> list[object]:
    return [
        f"{run.metrics['qat_accuracy']:.2f}",
        f"{run.metrics['accuracy']:.2f}",
        run.metrics["agreement"],
        run.metrics["model_bytes"],
        f"{run.peak_mb:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=ROOT / "data" / "mnist",
        help="the folder with all of MNIST (default: where ./run data puts it)",
    )
    data = parser.parse_args().data
    if not data.is_dir():
        parser.error(f"{data} is not a folder; give --data, or download MNIST with ./run data")

    runs = {bits: [train(data, bits, seed) for seed in SEEDS] for bits in WIDTHS}
    print(f"{cpu_name()}\n")
    print_table(
        ["bits", "seed", "as trained, %", "read back, %", "agreement", "file, bytes", "peak, MB"],
        [
            [bits, seed, *figures(run)]
            for bits in runs
            for seed, run in zip(SEEDS, runs[bits], strict=True)
        ],
    )
    means = {bits: statistics.mean(run.metrics["accuracy"] for run in runs[bits]) for bits in runs}
    print_table(["bits", "mean read back, %"], [[bits, f"{means[bits]:.2f}"] for bits in means])
    faults = [
        f"{bits} bits, seed {seed}"
        for bits in runs
        for seed, run in zip(SEEDS, runs[bits], strict=True)
        if run.metrics["agreement"] != run.metrics["test_samples"]
    ]
    if faults:
        sys.exit(f"error: the model read back differs from the trained one at {'; '.join(faults)}")


if __name__ == "__main__":
    main()
