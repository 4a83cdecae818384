#!/usr/bin/env python3
"""Measures `stepgrad quantize` on pretrained networks, beside ONNX Runtime's quantizer."""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bytes_chart import Curves, draw
from launch import BENCH, ROOT, Run, cpu_name, run_trainer
from markdown_table import print_table
from pretrained import Folders, add_folder_flags, checked_folders

PARTS = ("fitting", "training", "budget")
SEEDS = (0, 1, 2)


def peer(folders: Folders, name: str) -> Run:
    script = [sys.executable, BENCH / "ort_quantizer.py"]
    return run_trainer([*script, name, folders.model(name), "--data", folders.data_of(name)])


def score(run: Run) -> str:
    return f"{run.metrics['accuracy']:.1f} ({run.metrics['float_agreement']:.1f})"


def seconds_of_work(run: Run) -> float:
    """From calibration to the fitted model, without the measuring before and after."""
    start, end = (
        next(second for second, line in run.lines if line.startswith(words))
        for words in ("Calibrating", "Measuring what")
    )
    return end - start


def fitting(folders: Folders) -> None:
    rows = []
    for name in ("resnet8", "dscnn", "mobilenet_v1", "resnet18"):
        runs = [folders.quantize(name, "--weight-bits", bits) for bits in (8, 4)]
        rows.append(
            [
                name,
                f"{runs[0].metrics['float_accuracy']:.1f}",
                *map(score, runs),
                f"({peer(folders, name).metrics['float_agreement']:.1f})",
                f"{max(map(seconds_of_work, runs)):.0f}",
                f"{max(run.peak_mb for run in runs):.0f}",
            ]
        )
    ours = ["8-bit weights", "4-bit weights"]
    print_table(["model", "float", *ours, "ONNX Runtime's int8", "seconds", "peak, MB"], rows)


def training(folders: Folders, jobs: int) -> None:
    def start_of(run: Run) -> float:
        line = next(line for _, line in run.lines if line.startswith("before training"))
        return float(line.split()[-1].rstrip("%"))

    augment = ["--augment", "shift,flip"]
    cases = [("resnet8", 4, 4, augment), ("resnet8", 2, 8, augment), ("digits", 4, 4, [])]
    folders.model("digits")
    with ThreadPoolExecutor(jobs) as pool:
        started = [
            [
                pool.submit(
                    folders.quantize,
                    name,
                    *("--weight-bits", weight_bits, "--act-bits", act_bits, *flags),
                    *("--epochs", 15, "--seed", seed, "--threads", 1),
                )
                for seed in SEEDS
            ]
            for name, weight_bits, act_bits, flags in cases
        ]
    rows = []
    for (name, weight_bits, act_bits, _), futures in zip(cases, started, strict=True):
        runs = [future.result() for future in futures]
        scores = [run.metrics["accuracy"] for run in runs]
        figures = [runs[0].metrics["float_accuracy"], statistics.mean(map(start_of, runs))]
        figures += [*scores, statistics.mean(scores)]
        undone = sum("undone" in line for run in runs for _, line in run.lines)
        rows.append([name, f"{weight_bits}/{act_bits}", *(f"{x:.1f}" for x in figures), undone])
    seeds = [f"seed {seed}" for seed in SEEDS]
    print_table(["model", "W/A", "float", "fitted, mean", *seeds, "mean", "runs undone"], rows)


def budget(folders: Folders) -> None:
    def points(runs: list[Run]) -> list[tuple[float, float]]:
        return [(run.metrics["weight_bytes"], run.metrics["accuracy"]) for run in runs]

    rows, curves = [], {}
    for name in ("resnet8", "mobilenet_v1"):
        uniform = [folders.quantize(name, "--weight-bits", bits) for bits in range(2, 6)]
        sizes = [int(run.metrics["weight_bytes"]) for run in uniform]
        chosen = [folders.quantize(name, "--max-bytes", size) for size in sizes]
        for bits, (size, ours, plain) in enumerate(zip(sizes, chosen, uniform, strict=True), 2):
            rows.append([name, bits, f"{size:,}", score(plain), score(ours)])
        curves[name] = Curves(uniform[0].metrics["float_accuracy"], points(uniform), points(chosen))
    print_table(["model", "bits", "bytes", "`--weight-bits`", "`--max-bytes`"], rows)
    chart = ROOT / "out" / "accuracy_by_bytes.svg"
    chart.parent.mkdir(exist_ok=True)
    chart.write_text(draw(curves), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_flags(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--jobs", type=int, default=1, help="trainings side by side")
    args = parser.parse_args()
    data, models = checked_folders(parser, args)
    if args.jobs < 1:
        parser.error("--jobs must be positive")

    print(f"Accuracy in percent, and in brackets the agreement with float; {cpu_name()}\n")
    with tempfile.TemporaryDirectory() as made:
        folders = Folders(data, models, Path(made))
        if "fitting" in args.parts:
            fitting(folders)
        if "training" in args.parts:
            training(folders, args.jobs)
        if "budget" in args.parts:
            budget(folders)


if __name__ == "__main__":
    main()
