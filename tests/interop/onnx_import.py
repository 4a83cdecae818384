"""Makes ONNX files, runs them through tests/import_driver, and compares with ONNX Runtime."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file
from torch import nn

from ort_session import unoptimized_session

Arrays = Sequence[NDArray[Any]]

# The exporter, the batch of the example, and whether the file leaves it open.
EXPORTS = {
    "older": (False, 1, False),
    "present": (True, 1, False),
    "older_open": (False, 1, True),
    "present_open": (True, 2, True),
    "older_of_3": (False, 3, False),
}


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
    session = unoptimized_session(path)
    names = [declared.name for declared in session.get_inputs()]
    count, size = len(inputs[0]), session.get_inputs()[0].shape[0]
    if not isinstance(size, int) or size == count:
        return list(session.run(None, dict(zip(names, inputs, strict=True))))
    pieces = []
    for begin in range(0, count, size):
        rows = np.arange(begin, begin + size) % count
        pieces.append(session.run(None, {n: x[rows] for n, x in zip(names, inputs, strict=True)}))
    return [np.concatenate(parts)[:count] for parts in zip(*pieces, strict=True)]


def export(model, shapes, how, path, **options):
    dynamo, batch, is_open = EXPORTS[how]
    names = [f"x{place}" for place in range(len(shapes))]
    if is_open and dynamo:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC} for _ in shapes]
    elif is_open:
        options["dynamic_axes"] = {name: {0: "batch"} for name in names}
    example = tuple(torch.randn(batch, *shape) for shape in shapes)
    torch.onnx.export(
        model, example, path, input_names=names, dynamo=dynamo, verbose=False, **options
    )
    return path


def checked(bin_dir, path, shapes, job="run"):
    """Imports a file, whose outputs at batch 1 and 7 must be ONNX Runtime's."""
    runs = [[torch.randn(batch, *shape).numpy() for shape in shapes] for batch in (1, 7)]
    imported = import_all(bin_dir, {path: runs}, job)[path]
    for run, inputs in enumerate(runs):
        for ours, theirs in zip(imported.outputs(run), runtime_outputs(path, inputs), strict=True):
            assert ours.shape == theirs.shape
            assert run == 0 or theirs.std(0).mean() > 0.01 * theirs.std(), "the input has no effect"
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4 * min(1, theirs.std()))
    layers = imported.words("layers")
    assert len(set(layers)) == len(layers) > 0
    assert all(re.fullmatch(r"\w+(\.\w+)*", name, re.ASCII) for name in layers)
    return imported


class Net(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def parsed(text, path, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 15]> {text}')
    for name, shape in weights.items():
        values = torch.randn(shape).numpy()
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path
