import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from programs import run
from quantize_cases import LOW_BITS, SCALING, Outcome, Pictures, Sensor

pytest.register_assert_rewrite("onnx_import")

LOCAL_RANKS = (
    "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 "
    "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --timeout 240"
)


@pytest.fixture(scope="session")
def repo_root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def bin_dir(repo_root):
    folder = repo_root / "build" / "release" / "bin"
    assert folder.is_dir(), "nothing is built; use ./run interop"
    return folder


@pytest.fixture(scope="session")
def sample_dir(repo_root):
    return repo_root / "examples" / "mnist_sample"


@pytest.fixture
def clone(repo_root, tmp_path):
    """A copy of ./run and its scripts that tests may change, under a path with spaces."""
    folder = tmp_path / "a clone"
    shutil.copytree(repo_root / "scripts", folder / "scripts")
    shutil.copy(repo_root / "run", folder)
    return folder


@pytest.fixture
def quant_driver(bin_dir, tmp_path):
    """Runs a job of tests/quant_driver: arrays become tensors, and other values metadata."""

    def results(job, **values):
        given = {name: value for name, value in values.items() if value is not None}
        arrays = (np.ndarray, np.generic)
        tensors = {k: np.array(v, order="C") for k, v in given.items() if isinstance(v, arrays)}
        metadata = {k: str(v) for k, v in given.items() if k not in tensors}
        save_file(tensors, tmp_path / "job", {"job": job, **metadata})
        run(bin_dir / "quant_driver", tmp_path / "job", tmp_path / "result")
        return load_file(tmp_path / "result")

    return results


@pytest.fixture
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def mpirun(bin_dir):
    cache = (bin_dir.parent / "CMakeCache.txt").read_text()
    if "STEPGRAD_HAS_MPI:INTERNAL=ON" not in cache or not shutil.which("mpirun"):
        reason = "the tests under mpirun DID NOT RUN: they need a build with MPI"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        warnings.warn(reason, stacklevel=1)
        pytest.skip(reason)
    return ["mpirun", *LOCAL_RANKS.split()]


@pytest.fixture(scope="session")
def stepgrad(bin_dir):
    return lambda *words, status=0: run(bin_dir / "stepgrad", *words, status=status)


@pytest.fixture(scope="session")
def quantize(stepgrad, tmp_path_factory):
    def outcome(model, data, *flags):
        out = tmp_path_factory.mktemp("out")
        words = ["quantize", model, "--data", data, "--out", out, "--threads", 1, *flags]
        return Outcome(out, stepgrad(*words))

    return outcome


@pytest.fixture
def outputs_of(stepgrad, tmp_path):
    """What `stepgrad run` gives for normalized arrays."""

    def outputs(model, *inputs, count=1):
        words = []
        for i, x in enumerate(inputs):
            np.save(tmp_path / f"x{i}.npy", x)
            words += ["--input", tmp_path / f"x{i}.npy"]
        paths = [tmp_path / f"y{i}.npy" for i in range(count)]
        stepgrad("run", model, *words, *(word for path in paths for word in ("--output", path)))
        return [np.load(path) for path in paths]

    return outputs


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    torch.set_num_threads(1)
    return Pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def sensor(tmp_path_factory):
    return Sensor(tmp_path_factory.mktemp("sensor"))


@pytest.fixture(scope="session")
def calibrated(quantize, pictures):
    return quantize(pictures.model, pictures.data, *SCALING, *LOW_BITS)
