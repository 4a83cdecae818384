#!/usr/bin/env python3
"""Trains convnet with default flags on all of MNIST at 4 and 2 bits, and checks the targets."""

import argparse
import statistics
import sys
from pathlib import Path

from launch import ROOT, Run, cpu_name, run_mnist_qat
from markdown_table import print_table

SEEDS = (0, 1, 2)
MNIST_SIZES = (60_000, 10_000)
MIN_MEAN_ACCURACY = {4: 99.1, 2: 99.0}
MIN_AGREEMENT = 10_000
MAX_4_BIT_BYTES = 230_000
PEAK_LIMIT_MB = 300


def train(data: Path, bits: int, seed: int) -> Run:
    print(f"Training at {bits} bits with seed {seed}", file=sys.stderr)
    run = run_mnist_qat(bits, "--data", data, "--seed", seed)
    sizes = (run.metrics["train_samples"], run.metrics["test_samples"])
    if sizes != MNIST_SIZES:
        sys.exit(f"error: the targets are for all of MNIST, {MNIST_SIZES}, but {data} has {sizes}")
    return run


def judge(bits: int, runs: list[Run]) -> list[tuple[str, str, str, bool]]:
    """Returns, for each target at this width: its name, the figure, the bound, and if it is met."""
    # Rounded, so that float noise cannot turn a mean of exactly the target into a miss.
    accuracy = round(statistics.mean(run.metrics["accuracy"] for run in runs), 4)
    floor = MIN_MEAN_ACCURACY[bits]
    agreed = min(run.metrics["agreement"] for run in runs)
    peak = max(run.peak_mb for run in runs)
    verdicts = [
        ("mean accuracy, %", f"{accuracy:.3f}", f">= {floor}", accuracy >= floor),
        ("lowest agreement", f"{agreed}", f">= {MIN_AGREEMENT}", agreed >= MIN_AGREEMENT),
        ("highest peak, MB", f"{peak:.0f}", f"< {PEAK_LIMIT_MB}", peak < PEAK_LIMIT_MB),
    ]
    if bits == 4:
        size = max(run.metrics["model_bytes"] for run in runs)
        verdicts.append(
            ("file, bytes", f"{size}", f"<= {MAX_4_BIT_BYTES}", size <= MAX_4_BIT_BYTES)
        )
    return verdicts


def figures(run: Run) -> list[object]:
    return [
        f"{run.metrics['qat_accuracy']:.2f}",
        f"{run.metrics['accuracy']:.2f}",
        run.metrics["agreement"],
        run.metrics["model_bytes"],
        f"{run.peak_mb:.0f}",
    ]


def main() -> int:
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

    runs = {bits: [train(data, bits, seed) for seed in SEEDS] for bits in MIN_MEAN_ACCURACY}
    print(f"{cpu_name()}\n")
    print_table(
        ["bits", "seed", "as trained, %", "read back, %", "agreement", "file, bytes", "peak, MB"],
        [
            [bits, seed, *figures(run)]
            for bits in runs
            for seed, run in zip(SEEDS, runs[bits], strict=True)
        ],
    )
    verdicts = [(bits, *verdict) for bits in runs for verdict in judge(bits, runs[bits])]
    print_table(
        ["bits", "measure", "result", "target", "verdict"],
        [[*cells, "met" if met else "MISSED"] for *cells, met in verdicts],
    )
    return 0 if all(met for *_, met in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
