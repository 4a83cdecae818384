#!/usr/bin/env python3
"""Measures how stepgrad's 4-bit step bears threads, a busy neighbour, long runs and batch sizes."""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from figures import Figure, print_figures
from launch import cpu_name
from turns import add_turn_flags, keep_to_cores, stepgrad_commit
from workers import BATCH, QUANTER_WARM_UP, Worker, stepgrad_command
from workloads import REFERENCE

BITS = 4
THREADS = 2
CHECKS = ("threads", "busy", "batch", "long", "changing")
MODELS = tuple(REFERENCE)
CONVOLUTIONAL = MODELS[1:]


def warm_worker(model: str) -> Worker:
    worker = Worker(stepgrad_command(model, BITS), THREADS)
    # Small batches get the quanters' warm-up over with cheaply.
    worker.burst(QUANTER_WARM_UP, batch=8)
    return worker


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    # It watches its parent, so that it cannot outlive a benchmark that is killed.
    loop = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", loop], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def medians(pairs: list[tuple[float, float]]) -> tuple[float, str]:
    """The ratio of the two columns' medians, and the medians in words."""
    first, second = (statistics.median(column) for column in zip(*pairs, strict=True))
    return first / second, f"{first:.2f} and {second:.2f} ms"


def two_threads(model: str, args: argparse.Namespace) -> Figure:
    """Also times two one-thread processes at once, for the most that the two CPUs can give."""
    pairs, sharing = [], []

    def on_one_thread(worker: Worker) -> float:
        return worker.step_ms(args.seconds, threads=1)

    with (
        warm_worker(model) as one,
        warm_worker(model) as other,
        warm_worker(model) as two,
        ThreadPoolExecutor(2) as pool,
    ):
        one.burst(threads=1)
        other.burst(threads=1)
        two.burst()
        for _ in range(args.rounds):
            alone = on_one_thread(one)
            pairs.append((alone, two.step_ms(args.seconds)))
            sharing.append((alone, statistics.mean(pool.map(on_one_thread, (one, other)))))
    ratio, detail = medians(pairs)
    detail += f"; two separate processes: {2 * medians(sharing)[0]:.2f}"
    return Figure(f"{model}: time on one thread against two", ratio, detail)


def busy_neighbour(model: str, args: argparse.Namespace) -> Figure:
    pairs = []
    with warm_worker(model) as worker:
        worker.burst()
        for _ in range(args.rounds):
            # Means: a step shorter than a time slice is mostly unharmed, and now and then stalled.
            alone = statistics.mean(worker.burst(1, args.seconds))
            with busy_process():
                pairs.append((statistics.mean(worker.burst(1, args.seconds)), alone))
    ratio, detail = medians(pairs)
    return Figure(f"{model}: time beside a busy process against alone", ratio, detail)


def tenfold_batch(model: str, args: argparse.Namespace) -> list[Figure]:
    with warm_worker(model) as large, warm_worker(model) as small:
        large.burst(batch=10 * BATCH)
        small.burst()
        ratio, detail = medians(
            [
                (large.step_ms(args.seconds, batch=10 * BATCH), small.step_ms(args.seconds))
                for _ in range(args.rounds)
            ]
        )
        more, less = (worker.peak_mb() - worker.idle_mb for worker in (large, small))
    sizes = f"at batch {10 * BATCH} against {BATCH}"
    memory = f"{more:.0f} and {less:.0f} MB"
    return [
        Figure(f"{model}: time {sizes}", ratio, detail),
        Figure(f"{model}: memory above idle {sizes}", more / less, memory),
    ]


def growth(what: str, later: float, earlier: float) -> Figure:
    return Figure(what, later / earlier, f"{later:.1f} and {earlier:.1f} MB")


def long_run(model: str, steps: int) -> Figure:
    readings = []
    with warm_worker(model) as worker:
        for _ in range(steps // 100):
            worker.burst(100)
            readings.append(worker.resident_mb())
    what = f"{model}: most resident memory in {100 * len(readings)} steps against the first 100"
    return growth(what, max(readings), readings[0])


def changing_batches(model: str) -> list[Figure]:
    sizes = list(range(1, BATCH + 1))
    shuffler = random.Random(0)
    with warm_worker(model) as worker:
        worker.burst(3)
        most = [worker.resident_mb()]
        for _ in range(2):
            shuffler.shuffle(sizes)
            readings = []
            for size in sizes:
                worker.burst(batch=size)
                readings.append(worker.resident_mb())
            most.append(max(readings))
    what = f"{model}: most resident memory over batch sizes 1 to {BATCH}"
    return [
        growth(f"{what} against {BATCH} alone", most[1], most[0]),
        growth(f"{what}, the second time against the first", most[2], most[1]),
    ]


def measure(check: str, args: argparse.Namespace) -> list[Figure]:
    match check:
        case "threads":
            return [two_threads(model, args) for model in args.models if model in CONVOLUTIONAL]
        case "busy":
            return [busy_neighbour(model, args) for model in args.models]
        case "batch":
            return [figure for model in args.models for figure in tenfold_batch(model, args)]
        case "long":
            return [long_run(args.model, args.steps)]
        case "changing":
            # A convolution needs kernels of its own for each size, so one always takes part.
            models = dict.fromkeys([args.model, "convnet"])
            return [figure for model in models for figure in changing_batches(model)]
    raise ValueError(check)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--checks", nargs="+", choices=CHECKS, default=CHECKS, help="to make")
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="for threads, busy and batch")
    add("--model", choices=MODELS, default="mlp", help="for long and changing")
    add("--steps", type=int, default=10_000, help="of the long run")
    add_turn_flags(parser, rounds=3, seconds=0.6)
    add("--out", type=Path, default=Path("out"), help="for scaling.json")
    args = parser.parse_args()
    if args.steps < 200:
        parser.error("--steps must be at least 200")
    args.out.mkdir(parents=True, exist_ok=True)
    # With no core to spare, the busy process has to compete with the training.
    keep_to_cores(THREADS)

    figures = []
    for check in args.checks:
        print(f"checking: {check}", file=sys.stderr)
        figures += measure(check, args)
    commit = stepgrad_commit()
    print_figures(figures)
    print(f"{cpu_name()}, {THREADS} threads, {BITS} bits; stepgrad {commit}.")
    results = {"cpu": cpu_name(), "stepgrad": commit, "figures": list(map(asdict, figures))}
    (args.out / "scaling.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
