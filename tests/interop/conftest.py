import shutil
from pathlib import Path

import pytest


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
