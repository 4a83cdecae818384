#!/usr/bin/env python3
"""Times resnet20 on two one-thread ranks against one, and estimates where scaling stops."""

import argparse
import math
import os
import shutil
import statistics
import sys
from pathlib import Path

from launch import MNIST_QAT, SAMPLE, Run, cpu_name, require_all_of_mnist, run_trainer
from markdown_table import print_table

BATCH = 128
ROUNDS = 2
STEPS = 44  # More than twice the quanters' warm-up, so that the median step lies after it.
NETWORKS_GBIT = (1, 10)
LATENCY_MS = 0.05  # Assumed for one message over TCP.
SMALL_ALL_REDUCES = 3  # The metrics, and the comparison of calls before them and the gradients.


def train(ranks: int, *flags: object) -> Run:
    local = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    local += ["--mca", "oob_tcp_if_include", "lo", "--oversubscribe", "--bind-to", "none"]
    if os.geteuid() == 0:
        local.append("--allow-run-as-root")
    return run_trainer(["mpirun", *local, "-n", ranks, MNIST_QAT, "--threads", 1, *flags])


def estimated_step_ms(ranks: int, one_ms: float, two_ms: float, size: float, gbit: float) -> float:
    """With one rank a host. `one_ms` and `two_ms` are the computing times on one and two ranks."""
    divided = min(max(2 * (one_ms - two_ms), 0), one_ms)
    compute = one_ms - divided + divided * math.ceil(BATCH / ranks) / BATCH
    transfer = 2 * (ranks - 1) / ranks * size * 8 / (gbit * 1e6)
    messages = 2 * (ranks - 1) + SMALL_ALL_REDUCES * math.ceil(math.log2(ranks))
    return compute + transfer + messages * LATENCY_MS


def estimate_row(one_ms: float, two_ms: float, size: float, gbit: float) -> list[object]:
    speedup = {
        ranks: one_ms / estimated_step_ms(ranks, one_ms, two_ms, size, gbit)
        for ranks in range(1, BATCH + 1)
    }
    efficient = max(ranks for ranks in speedup if speedup[ranks] >= ranks / 2)
    best = max(speedup, key=lambda ranks: speedup[ranks])
    shown = [f"{speedup[ranks]:.1f}" for ranks in (2, 4, 8, 16)]
    return [f"{gbit} Gbit/s", *shown, efficient, f"{speedup[best]:.1f} on {best} hosts"]


def scaling() -> None:
    flags = ["--data", SAMPLE, "--model", "resnet20", "--batch-size", BATCH, "--max-steps", STEPS]
    runs: dict[int, list[Run]] = {1: [], 2: []}
    for _ in range(ROUNDS):
        for ranks, done in runs.items():
            print(f"Timing {ranks} of 2 ranks", file=sys.stderr)
            done.append(train(ranks, *flags))

    def median(ranks: int, name: str) -> float:
        return statistics.median(run.metrics[name] for run in runs[ranks])

    one, two = median(1, "step_ms"), median(2, "step_ms")
    size, exchange = median(2, "all_reduce_bytes"), median(2, "all_reduce_ms")
    print_table(
        ["measure", "result"],
        [
            ["step on 1 rank, ms", f"{one:.1f}"],
            ["step on 2 ranks, ms", f"{two:.1f}"],
            ["speedup", f"{one / two:.2f}"],
            ["bytes that each of 2 ranks sends per step", f"{size:.0f}"],
            ["averaging the gradients, ms", f"{exchange:.2f}"],
        ],
    )
    print(f"Estimated, not measured: speedups with one such rank a host and a batch of {BATCH}.\n")
    print_table(
        ["network", "2 hosts", "4", "8", "16", "most hosts at 50% efficiency", "peak"],
        [estimate_row(one, two - exchange, size, gbit) for gbit in NETWORKS_GBIT],
    )


def accuracy(data: Path) -> None:
    print("Training convnet on 2 ranks", file=sys.stderr)
    run = train(2, "--data", data)
    require_all_of_mnist(run, data)
    print(f"convnet on 2 ranks: {run.metrics['accuracy']:.2f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the folder with all of MNIST, to measure the accuracy as well"
    )
    data = parser.parse_args().data
    if data is not None and not data.is_dir():
        parser.error(f"{data} is not a folder")
    if shutil.which("mpirun") is None:
        sys.exit("error: there is no mpirun; docs/distributed.md says how to install it")
    print(f"{cpu_name()}\n")
    scaling()
    if data is not None:
        accuracy(data)


if __name__ == "__main__":
    main()
