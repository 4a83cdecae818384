#!/usr/bin/env python3
"""Trains the reference models to 95% at 8, 4 and 2 bits, and checks that what ships is the same."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ort_session
from idx_files import read_test_images
from launch import PROGRAMS, ROOT, STEPGRAD, cpu_name, output_of, train_for_steps
from markdown_table import print_table
from workloads import REFERENCE

BITS = (8, 4, 2)
# In percent. Training goes on up to this, so that the logits compared are those of a useful model.
MIN_ACCURACY = 95
# In percent. ONNX Runtime's rounding changes a few answers; more than that means a faulty export.
MIN_AGREEMENT = 99.7
# The steps, at batch 32, and the peak rate of a first attempt. A schedule cannot be lengthened once
# it has ended, so each further attempt starts anew with twice the steps.
FIRST_ATTEMPT = {
    "mlp": (1500, 3e-3),
    "convnet": (200, 3e-3),
    "resnet20": (300, 1e-2),
    "mobilenet": (300, 1e-2),
}
MOST_DOUBLINGS = 4


@dataclass(frozen=True)
class Result:
    steps: int
    accuracy: float
    differing: int
    agreement: float
    kernels: Counter[str]


def train_enough(name: str, bits: int, data: Path, out: Path) -> int:
    """Trains unless `out` holds a model that is good enough, and returns its steps."""
    first, rate = FIRST_ATTEMPT[name]
    while True:
        steps = first
        if (out / "metrics.json").exists():
            metrics = json.loads((out / "metrics.json").read_text())
            if metrics["accuracy"] >= MIN_ACCURACY or metrics["steps"] >= first << MOST_DOUBLINGS:
                return int(metrics["steps"])
            steps = 2 * metrics["steps"]
        print(f"Training {name} at {bits} bits for {steps} steps", file=sys.stderr)
        train_for_steps(name, bits, data, out, steps, "--lr", rate)


def measure(name: str, bits: int, data: Path, models_dir: Path) -> Result:
    """Only the training is reused; every figure is taken anew with the present build."""
    out = models_dir / f"{name}-{bits}"
    steps = train_enough(name, bits, data, out)
    print(f"Checking {name} at {bits} bits", file=sys.stderr)
    model, exported = out / "model.safetensors", out / "model.onnx"
    verdict = output_of(STEPGRAD, "eval", model, "--data", data, "--threads", 1)
    accuracy = float(verdict.split()[1].removesuffix("%"))
    differing = int(output_of(PROGRAMS / "same_logits", out, data))

    images, given, logits = read_test_images(data), out / "images.npy", out / "logits.npy"
    np.save(given, images)
    output_of(STEPGRAD, "run", model, "--input", given, "--output", logits, "--threads", 1)
    given.unlink()
    output_of(STEPGRAD, "export", model, "--output", exported)
    session = ort_session.Session(exported)
    theirs = np.concatenate([session(images[i : i + 128])[0] for i in range(0, len(images), 128)])
    agreed = int(np.sum(theirs.argmax(1) == np.load(logits).argmax(1)))
    agreement = 100 * agreed / len(images)
    return Result(steps, accuracy, differing, agreement, ort_session.kernels(exported))


def figures(result: Result) -> list[object]:
    def listed(kinds: frozenset[str]) -> str:
        found = sorted(kinds & result.kernels.keys())
        return ", ".join(f"{result.kernels[kind]} {kind}" for kind in found) or "none"

    return [
        result.steps,
        f"{result.accuracy:.2f}",
        f"NO, {result.differing} images differ" if result.differing else "yes",
        f"{result.agreement:.2f}",
        listed(ort_session.INTEGER_PRODUCTS),
        listed(ort_session.FLOAT_PRODUCTS),
    ]


def faults_of(result: Result) -> Iterator[str]:
    if result.accuracy < MIN_ACCURACY:
        yield f"the accuracy is only {result.accuracy:.2f}% after {result.steps} steps"
    if result.differing:
        yield f"the logits of {result.differing} images are not bit-identical"
    if result.agreement < MIN_AGREEMENT:
        yield f"ONNX Runtime agrees on only {result.agreement:.2f}% of the images"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with MNIST")
    parser.add_argument(
        "--models-dir",
        type=Path,
        default=ROOT / "build" / "deployment",
        help="keeps the trained models for later runs on the same data (default: build/deployment)",
    )
    parser.add_argument("--jobs", type=int, default=1, help="one-thread runs side by side")
    parser.add_argument("--models", nargs="+", choices=REFERENCE, default=list(REFERENCE))
    parser.add_argument("--bits", nargs="+", type=int, choices=BITS, default=BITS)
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be positive")

    cases = [(name, bits) for name in args.models for bits in args.bits]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(
            pool.map(lambda case: measure(case[0], case[1], args.data, args.models_dir), cases)
        )
    print(f"{cpu_name()}, {len(read_test_images(args.data))} test images\n")
    header = ["model", "bits", "steps", "accuracy, %", "bit-identical", "ORT agrees, %"]
    print_table(
        [*header, "ORT's integer products", "ORT's float products"],
        [[*case, *figures(result)] for case, result in zip(cases, results, strict=True)],
    )
    faults = [
        f"error: {name} at {bits} bits: {fault}"
        for (name, bits), result in zip(cases, results, strict=True)
        for fault in faults_of(result)
    ]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
