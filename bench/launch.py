"""Runs mnist_qat and its peers in processes of their own, and measures their peak memory.

Import nothing large here or in the callers: Linux starts a child's peak at its parent's size.
"""

import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MNIST_QAT = ROOT / "build" / "release" / "bin" / "mnist_qat"


@dataclass(frozen=True)
class Run:
    metrics: dict[str, float]
    peak_mb: float  # resident, in units of 10^6 bytes


def run_trainer(command: Sequence[object], env: Mapping[str, str] | None = None) -> Run:
    """Runs a program that writes metrics.json into --out; exits with its output if it fails."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        words = [*map(str, command), "--out", out]
        process = subprocess.Popen(words, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{log.read()}error: {shlex.join(words)} ended with {process.returncode}")
        metrics = json.loads((Path(out) / "metrics.json").read_text())
    return Run(metrics, usage.ru_maxrss * 1024 / 1e6)


def run_mnist_qat(bits: int | None, *flags: object) -> Run:
    """Trains with weights and activations of `bits` bits, or in float for None."""
    widths = ["--float"] if bits is None else ["--weight-bits", bits, "--act-bits", bits]
    return run_trainer([MNIST_QAT, *widths, *flags])


def cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
