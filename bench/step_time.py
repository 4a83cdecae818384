#!/usr/bin/env python3
"""Times a training step of stepgrad and of PyTorch, alternately, each run in a new process."""

import argparse
import functools
import importlib.metadata
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

from launch import MNIST_QAT, ROOT, Run, cpu_name, run_mnist_qat, run_trainer
from markdown_table import print_table

MODELS = ("mlp", "convnet", "resnet20", "mobilenet")
SAMPLE = ROOT / "examples" / "mnist_sample"
TORCH_WAYS = {
    "float": "float",
    "ops": "LSQ+ in tensor ops",
    "compiled": "LSQ+ under torch.compile",
    "compiled_quanters": "LSQ+ with only the quanters compiled",
    "native": "native learnable fake-quantize",
}
# stepgrad pools its buffers. These make glibc keep freed memory too, which spares PyTorch the page
# faults of mapping its activations anew in each step.
TORCH_ENV = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# stepgrad's quanters do extra work in their first 20 steps, which must not reach the median.
MIN_STEPS = 50


@dataclass
class Variant:
    name: str
    launch: Callable[[], Run]
    runs: list[Run] = field(default_factory=list)

    def times(self) -> list[float]:
        return [run.metrics["step_ms"] for run in self.runs]

    def median(self) -> float:
        return statistics.median(self.times())


def stepgrad_variant(model: str, bits: int | None, args: argparse.Namespace) -> Variant:
    flags = ["--model", model, "--data", SAMPLE, "--threads", args.threads]
    # As many epochs as steps, so that --max-steps is what ends the run.
    flags += ["--max-steps", args.steps, "--epochs", args.steps]
    name = "stepgrad, float" if bits is None else f"stepgrad, {bits} bits"
    return Variant(name, functools.partial(run_mnist_qat, bits, *flags))


def torch_variants(model: str, way: str, args: argparse.Namespace) -> list[Variant]:
    command = [sys.executable, ROOT / "bench" / "torch_train.py", "--model", model, "--way", way]
    command += ["--data", SAMPLE, "--threads", args.threads]
    command += ["--bits", args.bits, "--steps", args.steps]
    layouts = ["contiguous"] if model == "mlp" else ["contiguous", "channels_last"]
    return [
        Variant(
            f"PyTorch, {TORCH_WAYS[way]}, {layout}",
            functools.partial(run_trainer, [*command, "--layout", layout], TORCH_ENV),
        )
        for layout in layouts
    ]


def compare(model: str, args: argparse.Namespace) -> None:
    ours = stepgrad_variant(model, args.bits, args)
    floats = torch_variants(model, "float", args)
    learned = [v for way in TORCH_WAYS if way != "float" for v in torch_variants(model, way, args)]
    variants = [ours, stepgrad_variant(model, None, args), *floats, *learned]
    for round_number in range(1, args.rounds + 1):
        for variant in variants:
            variant.runs.append(variant.launch())
            progress = f"{model}, round {round_number}/{args.rounds}: {variant.name}"
            print(f"{progress}: {variant.times()[-1]:.2f} ms", file=sys.stderr)

    print_table(
        [model, "step, ms", "range, ms", f"time against {ours.name}", "peak, MB"],
        [
            [
                variant.name,
                f"{variant.median():.2f}",
                f"{min(variant.times()):.2f} to {max(variant.times()):.2f}",
                f"{variant.median() / ours.median():.2f}",
                # The lowest leaves out the round in which torch.compile filled its cache.
                f"{min(run.peak_mb for run in variant.runs):.0f}",
            ]
            for variant in variants
        ],
    )
    learned_ratio, float_ratio = (
        min(variant.median() for variant in peers) / ours.median() for peers in (learned, floats)
    )
    print(
        f"On {model} at {args.bits} bits, stepgrad is {learned_ratio:.2f} times as fast as "
        f"PyTorch's fastest with learned steps, and {float_ratio:.2f} times as fast as its float.\n"
    )


def versions() -> str:
    # In verbose mode oneDNN names itself on its first call: the one loaded, not the one installed.
    command = [str(MNIST_QAT), "--max-steps", "1", "--data", str(SAMPLE)]
    with tempfile.TemporaryDirectory() as out:
        log = subprocess.run(
            [*command, "--out", out],
            env={**os.environ, "ONEDNN_VERBOSE": "1"},
            capture_output=True,
            text=True,
            check=False,
        ).stdout
    onednn = re.search(r"oneDNN v[\d.]+", log)
    commit = subprocess.getoutput(f"git -C {shlex.quote(str(ROOT))} describe --always --dirty")
    return (
        f"stepgrad {commit} on {onednn[0] if onednn else 'oneDNN of unknown version'}; "
        f"PyTorch {importlib.metadata.version('torch')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["convnet"], help="to time")
    parser.add_argument("--bits", type=int, choices=range(2, 9), default=4, help="of all codes")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each variant")
    parser.add_argument("--steps", type=int, default=100, help="in each run")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="to use")
    args = parser.parse_args()
    if args.steps < MIN_STEPS:
        parser.error(f"--steps must be at least {MIN_STEPS}, to outweigh the quanters' warm-up")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    print(f"{cpu_name()}, {args.threads} threads; {versions()}.")
    print(f"Batch 128; median and range over {args.rounds} runs of {args.steps} steps.\n")
    for model in args.models:
        compare(model, args)


if __name__ == "__main__":
    main()
