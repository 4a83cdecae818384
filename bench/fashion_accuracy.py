#!/usr/bin/env python3
"""Compares float, post-training and LSQ+ convnets on Fashion-MNIST."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from launch import MNIST_QAT, PROGRAMS, ROOT, cpu_name, output_of, width_flags
from markdown_table import print_table

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
POST_TRAINING = PROGRAMS / "post_training"
SEEDS = (0, 1, 2)
WIDTHS = (8, 4, 3, 2)
OFFSETS = ("none", "real", "zero_point")

Row = tuple[str, int]  # a method or an offset, and the bits
FLOAT: Row = ("float", 32)


@dataclass(frozen=True)
class Trials:
    """Runs the programs, each of its methods for one seed, and gives accuracies in percent."""

    data: Path
    max_steps: int | None
    env: dict[str, str]

    def run(self, *command: object) -> str:
        return output_of(*command, "--data", self.data, env=self.env)

    def train(self, out: str, seed: int, *flags: object) -> float:
        limit = ["--max-steps", self.max_steps] if self.max_steps else []
        self.run(MNIST_QAT, "--out", out, "--seed", seed, *limit, *flags)
        return float(json.loads(Path(out, "metrics.json").read_text())["accuracy"])

    def float_and_post_training(self, seed: int) -> dict[Row, float]:
        with tempfile.TemporaryDirectory() as out:
            found = {FLOAT: self.train(out, seed, "--float")}
            files = [Path(out, "checkpoint.safetensors"), "--out", Path(out, "ptq.safetensors")]
            for bits in WIDTHS:
                text = self.run(POST_TRAINING, *files, "--bits", bits)
                (percent,) = re.findall(r"accuracy quantized: ([\d.]+)%", text)
                found["post-training", bits] = float(percent)
        return found

    def lsq(self, row: Row, flags: Sequence[str], seed: int) -> dict[Row, float]:
        with tempfile.TemporaryDirectory() as out:
            return {row: self.train(out, seed, *width_flags(row[1]), *flags)}


def measure(trials: Trials, jobs: int) -> dict[Row, list[float]]:
    """Returns each row's accuracies in the order of the seeds."""
    methods: list[Callable[[int], dict[Row, float]]] = [trials.float_and_post_training]
    methods += [partial(trials.lsq, ("LSQ+", bits), []) for bits in WIDTHS]
    methods += [
        partial(trials.lsq, (offset, 2), ["--activation", "swish", "--offset", offset])
        for offset in OFFSETS
    ]
    found: dict[Row, dict[int, float]] = {}
    pool = ThreadPoolExecutor(jobs)
    try:
        seeds = {pool.submit(method, seed): seed for method in methods for seed in SEEDS}
        for future in as_completed(seeds):
            seed = seeds[future]
            for (name, bits), accuracy in future.result().items():
                label = f"Swish with offset {name}" if name in OFFSETS else name
                print(f"{label}, {bits} bits, seed {seed}: {accuracy:.2f}%", file=sys.stderr)
                found.setdefault((name, bits), {})[seed] = accuracy
    finally:
        pool.shutdown(cancel_futures=True)
    return {row: [by_seed[seed] for seed in SEEDS] for row, by_seed in found.items()}


def report(results: dict[Row, list[float]]) -> None:
    means = {row: statistics.mean(values) for row, values in results.items()}

    def cells(row: Row, baseline: Row) -> list[object]:
        figures = [f"{value:.2f}" for value in (*results[row], means[row])]
        return [*row, *figures, f"{means[row] - means[baseline]:+.2f}"]

    columns = ["bits", *(f"seed {seed}, %" for seed in SEEDS), "mean, %"]
    rows = [FLOAT, *((method, bits) for method in ("post-training", "LSQ+") for bits in WIDTHS)]
    print_table(["method", *columns, "against float"], [cells(row, FLOAT) for row in rows])
    print_table(
        ["offset, with Swish", *columns, "against none"],
        [cells((offset, 2), ("none", 2)) for offset in OFFSETS],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"other images than those in {FASHION_MNIST}")
    parser.add_argument("--max-steps", type=int, help="cut each training short, for a trial")
    parser.add_argument(
        "--jobs", type=int, default=1, help="runs side by side; above 1, each has one thread"
    )
    args = parser.parse_args()
    if args.jobs < 1 or (args.max_steps is not None and args.max_steps < 1):
        parser.error("--jobs and --max-steps must be positive")
    if args.data is None:
        installer = [str(ROOT / "scripts" / "install-packages.sh"), "fashion"]
        if subprocess.run(installer, check=False).returncode != 0:
            return 1
    elif not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")

    env = {"OMP_NUM_THREADS": "1"} if args.jobs > 1 else {}
    trials = Trials(args.data or FASHION_MNIST, args.max_steps, env)
    results = measure(trials, args.jobs)
    length = f"{args.max_steps} steps" if args.max_steps else "3 epochs"
    print(f"convnet on {trials.data}, {length}, {cpu_name()}\n")
    report(results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
