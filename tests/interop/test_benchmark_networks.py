"""The benchmarks' networks in C++ are those that PyTorch is timed on, and they learn."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import made_up
import torch_networks
from workers import Worker, stepgrad_command
from workloads import NEW

PARAMETERS = {
    "resnet18": 11_689_512,
    "mobilenet_v2": 3_504_872,
    "mobilenet_v3": 2_542_856,
    "dscnn": 23_180,
}


@pytest.mark.parametrize("name", NEW)
def test_the_twins_have_the_same_parameters_and_logits(bin_dir, tmp_path, name):
    twin = torch_networks.write(name, tmp_path)
    assert sum(p.numel() for p in twin.parameters()) == PARAMETERS[name]
    x = made_up.inputs(NEW[name], 2)
    model, given, logits = (tmp_path / file for file in ("model.safetensors", "x.npy", "y.npy"))
    np.save(given, x)
    # Loading is strict, so each tensor has the same name and shape on both sides.
    weights = tmp_path / "weights.safetensors"
    subprocess.run([bin_dir / "make_model", name, "float", weights, model], check=True)
    words = [bin_dir / "stepgrad", "run", model, "--input", given, "--output", logits]
    subprocess.run(words, check=True)
    expected = twin(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(np.load(logits), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("flags", ["", "--no-rounded-gradients", "--onnx"])
def test_the_worker_learns_on_made_up_data(tmp_path, flags):
    words = flags.split()
    if flags == "--onnx":
        torch_networks.write("dscnn", tmp_path)
        words.append(tmp_path / "float.onnx")
    with Worker(stepgrad_command("dscnn", 4, *words), 1) as worker:
        worker.burst()
        worker.burst(25)
    assert worker.losses[1] < worker.losses[0]


def test_openvino_loads_without_its_telemetry(repo_root, tmp_path):
    script = (
        "import runtimes, sys; runtimes.openvino_core();"
        "assert not any(module for name, module in sys.modules.items()"
        " if name.startswith('openvino_telemetry'))"
    )
    words = ["env", f"HOME={tmp_path}", sys.executable, "-c", script]
    subprocess.run(words, cwd=repo_root / "bench", check=True)
    assert not list(tmp_path.iterdir())
