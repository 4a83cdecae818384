"""Runs our programs and their peers in processes of their own, and measures their peak memory.

Import nothing large here or in the callers: Linux starts a child's peak at its parent's size.
"""

import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BENCH = ROOT / "bench"
SAMPLE = ROOT / "examples" / "mnist_sample"
PROGRAMS = ROOT / "build" / "release" / "bin"
MNIST_QAT = PROGRAMS / "mnist_qat"
STEPGRAD = PROGRAMS / "stepgrad"
MNIST_SIZES = (60_000, 10_000)


@dataclass(frozen=True)
class Run:
    metrics: dict[str, float]
    peak_mb: float  # resident, in units of 10^6 bytes
    lines: list[tuple[float, str]]  # of its output, each with the second at which it came


def output_of(*command: object, env: Mapping[str, str] | None = None) -> str:
    """Runs a program; exits with all that it printed if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env={**os.environ, **(env or {})})
    if done.returncode != 0:
        log = done.stdout + done.stderr
        sys.exit(f"{log}error: {shlex.join(words)} ended with {done.returncode}")
    return done.stdout


def run_trainer(
    command: Sequence[object], env: Mapping[str, str] | None = None, out: Path | None = None
) -> Run:
    """Runs a program that writes metrics.json into --out; exits with its output if it fails."""
    with tempfile.TemporaryDirectory() as temporary:
        out = out or Path(temporary)
        words = [*map(str, command), "--out", str(out)]
        start = time.monotonic()
        process = subprocess.Popen(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **(env or {})},
        )
        assert process.stdout is not None
        with process.stdout as output:
            lines = [(time.monotonic() - start, line) for line in output]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log = "".join(line for _, line in lines)
            sys.exit(f"{log}error: {shlex.join(words)} ended with {process.returncode}")
        metrics = json.loads((out / "metrics.json").read_text())
    return Run(metrics, usage.ru_maxrss * 1024 / 1e6, lines)


def width_flags(bits: int | None) -> list[object]:
    """For weights and activations of `bits` bits, or for float if that is None."""
    return ["--float"] if bits is None else ["--weight-bits", bits, "--act-bits", bits]


def run_mnist_qat(bits: int | None, *flags: object, out: Path | None = None) -> Run:
    return run_trainer([MNIST_QAT, *width_flags(bits), *flags], out=out)


def train_for_steps(
    model: str, bits: int | None, data: Path, out: Path, steps: int, *flags: object
) -> None:
    """Trains a reference model at batch 32 on one thread."""
    length = ["--max-steps", steps, "--epochs", steps, "--batch-size", 32, "--threads", 1]
    run_mnist_qat(bits, "--model", model, "--data", data, *length, *flags, out=out)


def require_all_of_mnist(run: Run, data: Path) -> None:
    sizes = (run.metrics["train_samples"], run.metrics["test_samples"])
    if sizes != MNIST_SIZES:
        sys.exit(f"error: the figures are for all of MNIST, {MNIST_SIZES}, but {data} has {sizes}")


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
