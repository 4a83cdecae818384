"""custom_layer, post_training and quickstart, as a user runs them."""

import json
import re
import subprocess
import textwrap

import numpy as np
import pytest
from safetensors.numpy import load_file

from programs import run


@pytest.fixture(scope="module")
def train(bin_dir, sample_dir):
    def into(out, *flags):
        run(bin_dir / "mnist_qat", "--data", sample_dir, "--model", "mlp", "--out", out, *flags)
        return out

    return into


@pytest.fixture(scope="module")
def float_run(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("float"), "--float", "--epochs", 1)


@pytest.fixture
def post_training(bin_dir, sample_dir, tmp_path):
    def quantize(checkpoint, *flags, status=0):
        files = [checkpoint, "--data", sample_dir, "--out", tmp_path / "quantized"]
        return run(bin_dir / "post_training", *files, *flags, status=status)

    return quantize


def test_custom_layer_trains_and_exports_its_own_weight(bin_dir, tmp_path):
    text = run(bin_dir / "custom_layer", tmp_path / "waves").stdout
    errors = {stage: float(error) for stage, error in re.findall(r"(.+?) +error (\S+)", text)}
    assert errors["4-bit weights"] < errors["untrained"] / 20
    assert errors["read back"] == errors["4-bit weights"]
    codes = load_file(tmp_path / "waves")["0.frequency"]
    assert (codes.dtype, codes.size) == (np.uint8, 64 * 2 * 4 // 8)


@pytest.mark.parametrize("observer", ["min_max", "percentile", "mse"])
@pytest.mark.parametrize(("bits", "loss"), [(8, 0.3), (4, 1.5)])
def test_post_training_keeps_the_accuracy(
    post_training, bin_dir, sample_dir, float_run, tmp_path, observer, bits, loss
):
    flags = ["--observer", observer, "--bits", bits]
    text = post_training(float_run / "checkpoint.safetensors", *flags).stdout
    in_float, quantized = map(float, re.findall(r"accuracy .*: ([\d.]+)%", text))
    assert in_float == json.loads((float_run / "metrics.json").read_text())["accuracy"] > 85
    assert quantized >= in_float - loss
    assert re.search(rf"fc2.weight_quanter +int{bits} per channel", text)
    assert load_file(tmp_path / "quantized")["fc2.weight"].nbytes == 256 * 256 * bits // 8
    shipped = run(bin_dir / "stepgrad", "eval", tmp_path / "quantized", "--data", sample_dir)
    assert f"{quantized:.2f}%" in shipped.stdout


def test_post_training_names_a_file_that_it_cannot_use(post_training, train, float_run, tmp_path):
    quantized = train(tmp_path / "out", "--max-steps", 1) / "checkpoint.safetensors"
    for path in (quantized, float_run / "model.safetensors", tmp_path / "absent"):
        assert str(path) in post_training(path, status=1).stderr
    assert not (tmp_path / "quantized").exists()


def test_the_readme_shows_the_quickstart_and_what_it_prints(bin_dir, repo_root, tmp_path):
    readme = (repo_root / "README.md").read_text()
    source = (repo_root / "examples" / "quickstart.cpp").read_text()
    assert textwrap.indent(re.search(r"```cpp\n(.*?)```", readme, re.DOTALL)[1], "  ") in source
    (tmp_path / "examples").symlink_to(repo_root / "examples")
    printed = subprocess.check_output([bin_dir / "quickstart"], cwd=tmp_path, text=True)
    assert printed == "largest difference: 0\n"
    assert printed.strip() in readme
    assert load_file(tmp_path / "net.safetensors")["head.weight"].size == 6272 * 10 // 2
    assert (tmp_path / "net.onnx").stat().st_size > 6272 * 10
