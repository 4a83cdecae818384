import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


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

    def run(job, **values):
        given = {name: value for name, value in values.items() if value is not None}
        arrays = (np.ndarray, np.generic)
        tensors = {k: np.array(v, order="C") for k, v in given.items() if isinstance(v, arrays)}
        metadata = {k: str(v) for k, v in given.items() if k not in tensors}
        save_file(tensors, tmp_path / "job", {"job": job, **metadata})
        subprocess.run(
            [bin_dir / "quant_driver", tmp_path / "job", tmp_path / "result"], check=True
        )
        return load_file(tmp_path / "result")

    return run
