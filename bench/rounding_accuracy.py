#!/usr/bin/env python3
"""Trains to the end with rounded gradients and without, with three seeds each, on one thread."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fashion_accuracy import FASHION_MNIST
from launch import ROOT, Run, cpu_name, run_mnist_qat
from markdown_table import print_table
from pretrained import Folders, add_folder_flags, checked_folders

SEEDS = (0, 1, 2)
WAYS = {"float32": ["--no-rounded-gradients"], "rounded": []}


def trainings(data: Path, models: Path) -> dict[str, Callable[..., Run]]:
    """Each takes further flags."""

    def images(folder: Path, model: str, bits: int) -> Callable[..., Run]:
        return partial(run_mnist_qat, bits, "--data", folder, "--model", model)

    resnet8 = partial(Folders(data, models, models).quantize, "resnet8")
    schedule = ["--epochs", 15, "--augment", "shift,flip"]
    return {
        "MNIST, convnet, 4 bits": images(data / "mnist", "convnet", 4),
        "Fashion-MNIST, convnet, 4 bits": images(FASHION_MNIST, "convnet", 4),
        "Fashion-MNIST, convnet, 8 bits": images(FASHION_MNIST, "convnet", 8),
        "Fashion-MNIST, mobilenet, 4 bits": images(FASHION_MNIST, "mobilenet", 4),
        "CIFAR-10, resnet8, 4 bits": partial(resnet8, *schedule, "--weight-bits=4", "--act-bits=4"),
        "CIFAR-10, resnet8, 2/8 bits": partial(resnet8, *schedule, "--weight-bits=2"),
    }


def cell(runs: list[Run]) -> str:
    """The accuracies and their mean. A star marks a run that `stepgrad quantize` has undone."""
    scores = [run.metrics["accuracy"] for run in runs]
    stars = ["*" * any("undone" in line for _, line in run.lines) for run in runs]
    each = ", ".join(f"{score:.2f}{star}" for score, star in zip(scores, stars, strict=True))
    return f"**{statistics.mean(scores):.2f}** ({each})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_flags(parser)
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side (default: 1)")
    args = parser.parse_args()
    rows = trainings(*checked_folders(parser, args))
    chosen = {name: train for name, train in rows.items() if args.only in name}
    if args.jobs < 1 or not chosen:
        parser.error(f"--jobs must be positive, and --only a part of one of: {'; '.join(rows)}")
    subprocess.run([ROOT / "scripts" / "install-packages.sh", "fashion"], check=True)

    table = []
    with ThreadPoolExecutor(args.jobs) as pool:
        for name, train in chosen.items():
            started = [
                [pool.submit(train, "--seed", seed, "--threads", 1, *flags) for seed in SEEDS]
                for flags in WAYS.values()
            ]
            table.append([name, *(cell([run.result() for run in runs]) for runs in started)])
            print(*table[-1], file=sys.stderr)
    print(f"{cpu_name()}\n")
    print_table(["gradients", *WAYS], table)


if __name__ == "__main__":
    main()
