"""Runs exported .npz files with examples/numpy_reference.py, against the engine."""

import importlib
import json
import re
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional as F

from programs import run
from tolerance import assert_close, assert_within_a_step


@pytest.fixture(scope="module")
def reference(repo_root):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(repo_root / "examples")
        patch.setattr(sys, "dont_write_bytecode", True)
        return importlib.import_module("numpy_reference")


# All else that these ops' cases hold is exact too, unless it is a float product.
INEXACT = """conv2d conv_transpose2d linear matmul exp log sigmoid tanh swish gelu softplus erf pow
softmax log_softmax stddev"""


def compare(reference, graph, arrays, record):
    """Returns whether the results had to be identical."""
    inputs, outputs = ([record[n] for n in sorted(record) if n[0] == c] for c in "xy")
    exact = not any(
        node["op"] in INEXACT.split() or node.get("attributes", {}).get("batch_statistics")
        for node in graph["nodes"]
    )
    for theirs, ours in zip(reference.run(graph, arrays, inputs), outputs, strict=True):
        assert (theirs.dtype, theirs.shape) == (ours.dtype, ours.shape)
        if exact or ours.dtype != np.float32:
            np.testing.assert_array_equal(theirs, ours)
        elif record["step"] == 0:
            assert_close(theirs, ours)
        else:
            assert_within_a_step(theirs, ours, record["step"])
    return exact


@pytest.mark.parametrize(("group", "least_exact"), [("ops", 50), ("formats", 100), ("corners", 5)])
def test_every_op_and_format_runs(reference, bin_dir, tmp_path, group, least_exact):
    run(bin_dir / "onnx_driver", group, cwd=tmp_path)
    faults, exact = [], 0
    for path in sorted(tmp_path.glob("*.npz")):
        graph, arrays = reference.read_npz(path)
        if any("cross_entropy" in node["op"] for node in graph["nodes"]):
            continue
        record = load_file(path.with_suffix(".safetensors"))
        try:
            exact += compare(reference, graph, arrays, record)
            if not re.search("e4m3|e5m2", path.name):
                stored = reference.read_model(path.with_suffix(".model"))
                compare(reference, *reference.lowered(*stored), record)
        except (Exception, SystemExit) as error:
            faults.append(f"{path.stem}: {' '.join(repr(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert exact >= least_exact


def test_every_documented_op_but_the_losses_is_known(reference, repo_root):
    page = (repo_root / "docs" / "formats.md").read_text()
    table = page.split("| op | inputs | attributes |")[1].split("\n\n")[0]
    names = "".join(row.split("|")[1] for row in table.strip().splitlines())
    unknown = set(re.findall(r"`(\w+)`", names)) - set(reference.OPS)
    assert unknown == {"cross_entropy", "binary_cross_entropy"}


@pytest.fixture
def both_results(bin_dir, repo_root, tmp_path):
    """NumPy's result for a model's .npz, which the model file must give too, and the engine's."""

    def results(model, x):
        np.save(tmp_path / "x.npy", x)
        run(bin_dir / "stepgrad", "export", model, "--output", tmp_path / "model.npz")
        files = ["--input", "x.npy", "--output", "engine.npy"]
        run(bin_dir / "stepgrad", "run", model, *files, cwd=tmp_path)
        program = [sys.executable, "-B", repo_root / "examples" / "numpy_reference.py"]
        run(*program, "model.npz", "x.npy", "npz.npy", cwd=tmp_path)
        run(*program, model, "x.npy", "file.npy", cwd=tmp_path)
        npz, file, engine = (
            np.load(tmp_path / f"{name}.npy") for name in ("npz", "file", "engine")
        )
        np.testing.assert_array_equal(npz, file)
        assert len(np.unique(engine)) > len(engine)
        return npz, engine

    return results


@pytest.mark.parametrize(
    ("name", "bits"), [("mlp", 2), ("convnet", 4), ("resnet20", 3), ("mobilenet", 8)]
)
def test_the_reference_models_give_the_same_bits(
    both_results, bin_dir, sample_dir, tmp_path, name, bits
):
    flags = ["--model", name, "--weight-bits", bits, "--act-bits", bits, "--batch-size", 16]
    run(bin_dir / "mnist_qat", "--data", sample_dir, *flags, "--max-steps", 30, "--out", tmp_path)
    images = np.random.default_rng(0).random((40, 1, 28, 28), np.float32)
    np.testing.assert_array_equal(*both_results(tmp_path / "model.safetensors", images))


class Branched(nn.Module):
    """Residuals, a gate, a concatenation, an activation as a table, and three kinds of pooling."""

    def __init__(self, activation, gate):
        super().__init__()
        self.activation, self.gate = activation, gate
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.block = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1)
        )
        self.squeeze, self.excite = nn.Conv2d(8, 4, 1), nn.Conv2d(4, 8, 1)
        self.down = nn.Conv2d(8, 6, 3, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(22, 4, 2, stride=2)
        self.head = nn.Linear(26, 5)

    def forward(self, x):
        x = self.activation(self.stem(x))
        x = x + self.block(x)
        x = x * self.gate(self.excite(F.relu(self.squeeze(x.mean((2, 3), keepdim=True)))))
        x = torch.cat([F.relu(self.down(x)), F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)], 1)
        x = torch.cat([F.relu(self.up(x)), F.interpolate(x, scale_factor=2)], 1)
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


@pytest.fixture
def placed(bin_dir, tmp_path):
    def quantize(activation, gate, bits):
        torch.manual_seed(0)
        x = torch.randn(64, 3, 12, 12)
        net = Branched(activation, gate).eval()
        torch.onnx.export(net, (x[:1],), tmp_path / "net.onnx", dynamo=False, opset_version=17)
        np.savez(tmp_path / "data.npz", x_train=x[:32].numpy(), x_test=x[32:].numpy())
        flags = ["--data", "data.npz", "--weight-bits", bits, "--act-bits", bits]
        run(bin_dir / "stepgrad", "quantize", "net.onnx", *flags, cwd=tmp_path)
        return tmp_path / "out" / "model.safetensors", x.numpy()

    return quantize


@pytest.mark.parametrize("bits", [8, 4])
def test_an_imported_network_gives_the_same_bits(placed, both_results, tmp_path, bits):
    np.testing.assert_array_equal(*both_results(*placed(F.hardswish, F.hardsigmoid, bits)))
    with np.load(tmp_path / "model.npz", allow_pickle=False) as arrays:
        ops = {node["op"] for node in json.loads(arrays["stepgrad_graph"].tobytes())["nodes"]}
        codes = arrays["block.2.weight"]
    assert {"integer_conv2d", "integer_conv_transpose2d", "integer_linear", "concat"} <= ops
    assert not {"conv2d", "linear", "mean", "avg_pool2d", "adaptive_avg_pool2d"} & ops
    assert (codes.dtype, codes.shape) == (np.int8, (8, 8, 1, 1))
    assert 2 ** (bits - 2) <= np.abs(codes.astype(int)).max() <= 2 ** (bits - 1)


def test_transcendental_functions_move_few_results(placed, both_results):
    theirs, ours = both_results(*placed(F.silu, torch.sigmoid, 8))
    assert np.mean((theirs != ours).any(axis=1)) <= 0.1
    assert np.abs(theirs - ours).max() < 0.01 * np.abs(ours).max()


def test_the_archive_is_sound_and_the_same_in_any_time_zone(bin_dir, sample_dir, tmp_path):
    flags = ["--data", sample_dir, "--model", "mlp", "--max-steps", 1]
    run(bin_dir / "mnist_qat", *flags, "--out", tmp_path)
    for zone in ("AAA+11", "BBB-13"):
        export = [bin_dir / "stepgrad", "export", "model.safetensors", "--output", f"{zone}.npz"]
        run("env", f"TZ={zone}", *export, cwd=tmp_path)
    assert (tmp_path / "AAA+11.npz").read_bytes() == (tmp_path / "BBB-13.npz").read_bytes()
    with zipfile.ZipFile(tmp_path / "AAA+11.npz") as archive:
        assert archive.testzip() is None
        assert {member.external_attr >> 16 for member in archive.infolist()} == {0o100644}
