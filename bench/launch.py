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
MNIST_QAT = ROOT / "build" / "release" / "bin" / "mnist_qat"
STEPGRAD = MNIST_QAT.with_name("stepgrad")


@dataclass(frozen=True)
class Run:
    metrics: dict[str, float]
    peak_mb: float  # resident, in units of 10^6 bytes
    lines: list[tuple[float, str]]  # of its output, each with the second at which it came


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


def run_mnist_qat(bits: int | None, *flags: object) -> Run:
    """Trains with weights and activations of `bits` bits, or in float for None."""
    widths = ["--float"] if bits is None else ["--weight-bits", bits, "--act-bits", bits]
    return run_trainer([MNIST_QAT, *widths, *flags])


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
