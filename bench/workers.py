"""Training processes that run bursts of steps on request, and sleep on a pipe in between.

A worker imports its libraries, loads the data and prints a line of JSON with its `version`: that
is the idle process. Then it reads lines of `STEPS SECONDS BATCH THREADS`, builds its model on the
first, and for each trains until it has both taken the steps and spent the seconds. It answers with
a line of JSON: `ms` of each step, and the last `loss`. Only stepgrad's worker follows a change of
batch or threads. A worker of layer_sweep.py gets a convolution's geometry at the end of each line,
and builds its layer anew when that changes.
"""

import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launch import BENCH, PROGRAMS, SAMPLE

BATCH = 128
# stepgrad's quanters do extra work in their first 20 steps, which must not reach a median.
QUANTER_WARM_UP = 22
# stepgrad pools its buffers. These make glibc keep freed memory too, which spares a peer the page
# faults of mapping its activations anew in each step.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


class Worker:
    def __init__(
        self, command: Sequence[object], threads: int, env: Mapping[str, str] | None = None
    ) -> None:
        self.threads = threads
        self.losses: list[float] = []
        self.steps = 0
        self._words = [str(word) for word in command]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            self._words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            text=True,
        )
        self._proc = Path("/proc", str(self._process.pid))
        self.about = self._answer()
        self.idle_mb = self.resident_mb()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._log.closed:
            self._process.communicate()
            self._log.close()

    def burst(
        self,
        steps: int = 1,
        seconds: float = 0,
        *,
        batch: int = BATCH,
        threads: int | None = None,
        geometry: Sequence[int] = (),
    ) -> list[float]:
        """Trains, and gives the milliseconds of each step."""
        request = (steps, seconds, batch, threads or self.threads, *geometry)
        print(*request, file=self._process.stdin, flush=True)
        answer = self._answer()
        times: list[float] = answer["ms"]
        self.steps += len(times)
        if "loss" in answer:
            self.losses.append(answer["loss"])
        self._wait_until_asleep()
        return times

    def step_ms(self, seconds: float, *, batch: int = BATCH, threads: int | None = None) -> float:
        return statistics.median(self.burst(1, seconds, batch=batch, threads=threads))

    def resident_mb(self) -> float:
        return self._megabytes("VmRSS")

    def peak_mb(self) -> float:
        return self._megabytes("VmHWM")

    def _megabytes(self, field: str) -> float:
        status = (self._proc / "status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            code = self._process.wait()
            self._log.seek(0)
            sys.exit(f"{self._log.read()}error: {shlex.join(self._words)} ended with {code}")
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _wait_until_asleep(self) -> None:
        # OpenMP's threads spin for up to 0.2 s after their last work, at the next worker's cost.
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if not any(") R " in path.read_text() for path in self._proc.glob("task/*/stat")):
                    return
            time.sleep(0.002)


def stepgrad_command(model: str, bits: int | None, *flags: object) -> list[object]:
    return [PROGRAMS / "step_worker", model, bits or "float", SAMPLE, *flags]


def write_twin(model: str, folder: Path) -> None:
    """Has PyTorch write weights.safetensors and float.onnx, in a process of its own."""
    subprocess.run([sys.executable, BENCH / "torch_networks.py", model, folder], check=True)
