"""Runs ONNX files through tests/import_driver."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

Arrays = Sequence[NDArray[Any]]


@dataclass
class Imported:
    tensors: dict[str, NDArray[Any]]
    notes: dict[str, str]

    @property
    def error(self) -> str:
        return self.notes.get("error", "")

    def outputs(self, run: int | str = 0) -> list[NDArray[Any]]:
        assert not self.error, self.error
        count = sum(name.startswith(f"{run}.") for name in self.tensors)
        return [self.tensors[f"{run}.{place}"] for place in range(count)]

    def words(self, note: str) -> list[str]:
        return self.notes.get(note, "").split()


def import_all(
    bin_dir: Path, runs: Mapping[Path, Sequence[Arrays]], job: str = "run"
) -> dict[Path, Imported]:
    """Imports each model, and calls it on each of its lists of inputs."""
    for path, calls in runs.items():
        tensors = {
            f"{run}.{place}": np.array(x, order="C")
            for run, inputs in enumerate(calls)
            for place, x in enumerate(inputs)
        }
        save_file(tensors, f"{path}.in")
    subprocess.run([bin_dir / "import_driver", job, *runs], check=True)
    results = {}
    for path in runs:
        with safe_open(f"{path}.out", "np") as record:
            tensors = {name: record.get_tensor(name) for name in sorted(record.keys())}
            results[path] = Imported(tensors, record.metadata() or {})
    return results


def runtime_outputs(path: Path, inputs: Arrays) -> list[NDArray[Any]]:
    """ONNX Runtime's outputs, piece by piece if the file fixes a smaller batch."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [declared.name for declared in session.get_inputs()]
    count, size = len(inputs[0]), session.get_inputs()[0].shape[0]
    if not isinstance(size, int) or size == count:
        return list(session.run(None, dict(zip(names, inputs, strict=True))))
    pieces = []
    for begin in range(0, count, size):
        rows = np.arange(begin, begin + size) % count
        pieces.append(session.run(None, {n: x[rows] for n, x in zip(names, inputs, strict=True)}))
    return [np.concatenate(parts)[:count] for parts in zip(*pieces, strict=True)]
